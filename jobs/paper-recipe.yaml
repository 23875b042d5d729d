# MHGNN-LI with the paper's plain recipe: dot-product scores, a full softmax and no second stage.
#   sessionrank run jobs/paper-recipe.yaml data.path=TRAIN data.test_path=TEST --out runs/paper
task: recommend
model:
  name: mhgnn-li
  layers: 2
  context_windows: [2, 3, 4, 5, 6]
  max_length: 62
  similarity: dot
  negatives: 0
  dropout: 0
  residual: false
  init_std: 0.1
train:
  epochs: 20
  batch_size: 256
  learning_rate: 0.01
  schedule: constant
  weight_decay: 1.0e-5
  refresh: false
rerank:
  name: none
