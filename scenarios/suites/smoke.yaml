description: Every task once, and terrain with relays, cut short.
scenarios:
  - scenario: recon
    set: {duration_s: 50, area: {north_m: 150, east_m: 150}, rules: {points_of_interest: 4, decoys: 1}, expect.score.min: 0.6}
  - scenario: delivery
    set: {duration_s: 50, area: {north_m: 150, east_m: 150}, rules: {deadline_s: 45}}
  - scenario: rescue
    set: {duration_s: 60, area: {north_m: 150, east_m: 150}, rules: {people: 3, decoys: 1}, expect.score.min: 0.3}
  - scenario: formation
    set: {duration_s: 30}
  - scenario: ridge
    set: {vehicles: 4, duration_s: 90, area: {north_m: 400, east_m: 200}, rules: {people: 5, decoys: 1}, expect.score.min: 0.2, expect.reported_share.min: 0.2}
timeout_s: 300
