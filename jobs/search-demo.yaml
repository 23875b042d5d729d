# COCA on a simulated log in which only the history tells two senses of a query apart:
#   sessionrank simulate searches.jsonl --search --sessions 1000
#   sessionrank run jobs/search-demo.yaml data.path=searches.jsonl --out runs/search-demo
task: search
data:
  protocol: foss
model:
  name: coca
  encoder: cross-encoder/ms-marco-TinyBERT-L2-v2
train:
  learning_rate: 5.0e-4
