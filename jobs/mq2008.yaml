# LETOR 4.0's MQ2008 in its five folds:
#   sessionrank run jobs/mq2008.yaml data.path=FOLDER --out runs/mq2008
# The folder holds S1.txt to S5.txt. If it holds more, pass data.path='FOLDER/S?.txt'.
task: rerank
data:
  folds: 5
