# The TREC 2013 Session track in five folds by topic. Only the second stage is fitted:
#   sessionrank run jobs/trec.yaml data.path=FOLDER --out runs/trec
# The folder holds sessiontrack2013.xml and qrels.txt.
task: search
data:
  folds: 5
  protocol: with_history
  gain: linear
  ideal: list
model:
  name: coca
  encoder: cross-encoder/ms-marco-MiniLM-L6-v2
train:
  epochs: 0
