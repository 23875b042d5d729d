# HBA on the TREC 2013 Session track, in five folds by topic:
#   sessionrank run jobs/trec-hba.yaml data.path=FOLDER --out runs/trec-hba
# The folder holds sessiontrack2013.xml and qrels.txt.
task: search
data:
  folds: 5
  protocol: with_history
  gain: linear
  ideal: list
model:
  name: hba
  encoder: cross-encoder/ms-marco-MiniLM-L6-v2
train:
  epochs: 1
