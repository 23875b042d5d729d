# MHGNN-LI and the ELM on Diginetica, as prepared for the session-recommendation papers (Parquet or pickles):
#   sessionrank run jobs/diginetica.yaml data.path=TRAIN data.test_path=TEST --out runs/diginetica
# Add rerank.name=none for the first stage alone.
task: recommend
model:
  name: mhgnn-li
rerank:
  name: elm
