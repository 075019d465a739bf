description: The silent policy, teacher and student of delivery
scenario: delivery
expert: {duty: destination, margin_s: 11, patrol_mps: 15, loyalty_m: 30}
places: 5
silent: {trigger: never, token_values: 0, fields: {deadline: 4}, imitation_rounds: 4, imitation_updates: 150, ppo_rounds: 0}
teacher:
  {width: 48, layers: 2, fields: {deadline: 4, sent: floats}, token_values: 26, token_bits: 32, trigger: always,
   link: ideal, imitation_rounds: 10, ppo_rounds: 0}
student:
  {fields: {place: 6, need: 3, claim: 3, staleness: 2, deadline: 3}, token_values: 1, token_bits: 1, trigger: event,
   budget_bytes: 440, imitation_rounds: 8, imitation_updates: 700, opening_weight: 15, ppo_rounds: 0}
