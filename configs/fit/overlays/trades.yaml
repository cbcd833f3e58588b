# Turns a classifier's recipe into TRADES at the usual radius. Three inner steps (TRADES takes ten) let it train on a CPU.
model:
  class_path: Trades
  init_args: {norm: linf, epsilon: 8/255, steps: 3, step_size: 5/255, pgd_steps: 10}
