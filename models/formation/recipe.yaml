description: The silent policy, teacher and student of formation
scenario: formation
decision_s: 0.5
variety: {vehicles: [2, 3, 6], area_scales: [0.6, 1, 1.6]}
silent: {trigger: never, token_values: 1, episodes: 96, imitation_rounds: 5, imitation_updates: 400, ppo_rounds: 0}
teacher: {width: 48, layers: 2, token_values: 32, token_bits: 32, trigger: always, link: ideal, episodes: 96, imitation_rounds: 5, imitation_updates: 700, ppo_rounds: 0}
student: {width: 48, token_values: 5, token_bits: 8, trigger: event, budget_bytes: 450, episodes: 96, imitation_rounds: 6, imitation_updates: 900, ppo_rounds: 0}
