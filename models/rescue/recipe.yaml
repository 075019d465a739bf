description: The silent policy, teacher and student of rescue
scenario: rescue
expert:
  {together: true, progress: share_done, enough_share: 0.9, loyalty_m: 50, worth_m: 280, busy_m: 60, endgame_s: 70,
   endgame_mps: 10}
places: 5
variety: {vehicles: [2, 2, 3, 3, 5, 8], area_scales: [0.5, 0.8, 1, 1.2, 1.6], deaf_share: 0.15}
silent: {trigger: never, token_values: 0, episodes: 256, imitation_rounds: 4, imitation_updates: 150, ppo_rounds: 0}
teacher:
  {width: 48, layers: 2, fields: {sent: floats}, token_values: 27, token_bits: 32, trigger: always, link: lossy20,
   episodes: 300, imitation_rounds: 10, imitation_updates: 450, imitation_rate: 0.003, eagerness: 1.5, ppo_rounds: 0}
student:
  {fields: {place: 7, need: 2, claim: 4, staleness: 2}, token_values: 1, token_bits: 2, trigger: event, budget_bytes: 460,
   expert: planner, eagerness: 1.5, episodes: 300, imitation_rounds: 11, imitation_updates: 500, imitation_rate: 0.004, opening_weight: 15, ppo_rounds: 0}
