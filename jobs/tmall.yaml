# MHGNN-LI and the ELM on Tmall, as prepared for the session-recommendation papers (Parquet or pickles):
#   sessionrank run jobs/tmall.yaml data.path=TRAIN data.test_path=TEST --out runs/tmall
# Add rerank.name=none for the first stage alone.
task: recommend
model:
  name: mhgnn-li
rerank:
  name: elm
