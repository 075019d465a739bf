description: The silent policy, teacher and student of recon
scenario: recon
expert: scripted
places: 10
silent: {trigger: never, token_values: 0, imitation_rounds: 3, imitation_updates: 150, ppo_rounds: 0, episodes: 256}
teacher:
  {width: 48, layers: 2, fields: {sent: floats}, token_values: 27, token_bits: 32, trigger: always, link: ideal,
   imitation_rounds: 7, imitation_updates: 600, imitation_rate: 0.0025, eagerness: 1.5,
   ppo_rounds: 45, episodes: 512, ppo_updates: 40, ppo_rate: 0.0003}
student:
  {fields: {place: 7, need: 1, claim: 4, staleness: 2}, token_values: 3, token_bits: 1, trigger: event, budget_bytes: 1000,
   expert: scripted,
   imitation_rounds: 7, imitation_updates: 700, eagerness: 1.5, opening_weight: 15, ppo_rounds: 0}
