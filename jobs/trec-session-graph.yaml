# Session Graph on the TREC 2013 Session track, in five folds by topic:
#   sessionrank run jobs/trec-session-graph.yaml data.path=FOLDER --out runs/trec-session-graph
# The folder holds sessiontrack2013.xml and qrels.txt.
task: search
data:
  folds: 5
  protocol: with_history
  gain: linear
  ideal: list
model:
  name: session-graph
  encoder: cross-encoder/ms-marco-MiniLM-L6-v2
