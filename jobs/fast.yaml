# NARM in place of MHGNN-LI. With the ELM it ranks as well on Tmall and Diginetica, and it trains twice as fast:
#   sessionrank run jobs/fast.yaml data.path=clicks.csv --out runs/fast
task: recommend
model:
  name: narm
