# GRU4Rec in place of MHGNN-LI, and a re-ranker without its local context. It ranks about as well, and is quicker:
#   sessionrank run jobs/fast.yaml data.path=clicks.csv --out runs/fast
task: recommend
model:
  name: gru4rec
rerank:
  context: false
