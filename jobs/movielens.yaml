# Each user's later movies, from a GroupLens folder with ratings.csv, movies.csv and tags.csv:
#   sessionrank run jobs/movielens.yaml data.path=FOLDER --out runs/movielens
task: rerank
rerank:
  # The paper's sweep. Every size is reported under rerank.trials in metrics.json.
  hidden_sweep: [20, 40, 60, 80, 100, 120, 140, 160, 180, 200, 220, 240, 260, 280, 300, 320, 340, 360, 380, 400]
