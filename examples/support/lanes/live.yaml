# Every night, against the model and the orders API.
max_cost_usd: 1
min_pass_rate: 0.8
min_metrics: {correctness: 0.8, faithfulness: 0.9}
