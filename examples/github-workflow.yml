# Copy to .github/workflows/swarm.yml, beside your own gate.yaml and bundle.
name: swarm
on:
  push:
    branches: [main]
  pull_request:
jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"  # Ubuntu's own is older, and ONNX Runtime has no build for 3.15.
      # Set the repository variable SWARM_HIL to this project's git URL, at a fixed commit.
      - run: pip install "git+${{ vars.SWARM_HIL }}"
      - uses: actions/cache/restore@v4
        with:
          path: baseline
          key: baseline-${{ hashFiles('*.yaml') }}-${{ github.sha }}
          restore-keys: baseline-${{ hashFiles('*.yaml') }}-
      - run: |
          against=()
          if [ -f baseline/suite.json ]; then against=(--baseline baseline); fi
          hil suite gate.yaml --backend builtin --policy my-bundle --out results --junit junit.xml "${against[@]}"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: swarm-results
          path: |
            results
            junit.xml
      - if: github.ref == 'refs/heads/main'
        run: mkdir -p baseline && cp results/suite.json baseline/
      - if: github.ref == 'refs/heads/main'
        uses: actions/cache/save@v4
        with:
          path: baseline
          key: baseline-${{ hashFiles('*.yaml') }}-${{ github.sha }}
