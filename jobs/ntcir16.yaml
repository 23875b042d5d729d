# The settings of MM6's NTCIR-16 runs, for those who hold the task's data. It wants a GPU.
#   sessionrank run jobs/ntcir16.yaml data.path=TRAINING data.test_path=FOSS data.qrels=QRELS --out runs/foss
# For POSS, give its sessions and add: data.protocol=poss model.name=hba model.history=0
task: search
data:
  train_on: clicks
  protocol: foss
model:
  name: coca
  encoder: google-bert/bert-base-chinese
  text_length: 0
  max_length: 128
  loss: bce
  train_words: true
train:
  epochs: 3
  batch_size: 13  # queries of ten results: the paper's 128 pairs
  learning_rate: 5.0e-5
rerank:
  name: none
