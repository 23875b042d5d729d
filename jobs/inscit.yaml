# Conversational search: INSCIT in five folds by topic. A few hundred queries fit the second stage, and not BERT.
#   sessionrank run jobs/inscit.yaml data.path=sessions.parquet --out runs/inscit
task: search
data:
  folds: 5
model:
  name: coca
  encoder: cross-encoder/ms-marco-MiniLM-L6-v2
train:
  epochs: 0
