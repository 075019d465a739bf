# A merge gate that does not fail on noise: hil suite gate.yaml --policy my-bundle
scenarios:
  - rescue
  - name: rescue-with-blackout
    scenario: rescue
    set: {events: [{at_s: 30, link: blackout, for_s: 60}], expect.score.min: 0.3}
    expect_mean: {score: {min: 0.65}}
links: [lossy20, sik]
seeds: 20
min_pass_rate: 0.85
# With no link the student still passes most seeds, but its mean score falls from 0.88 to 0.67.
expect_mean: {score: {min: 0.78}}
