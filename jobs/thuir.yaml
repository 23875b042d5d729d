# Chinese: THUIR's usefulness study, in three folds of three topics, ranking each session's last query by titles:
#   sessionrank run jobs/thuir.yaml data.path=FOLDER --out runs/thuir
# The folder holds search_logs.xml and relevance_annotation.tsv. model.name picks any of the four models.
task: search
data:
  folds: 3
  protocol: foss
  # Only the top five and the clicked results were judged. As zeros, the others would reward the logged order.
  unjudged: skip
  ideal: list
model:
  name: coca
  text_length: 0
  history: 2
train:
  epochs: 1
