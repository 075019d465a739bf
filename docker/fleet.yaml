description: The vehicles of compose.yaml. Each url and radio is as its agent's container sees it.
vehicles:
  - {system_id: 1, agent: "127.0.0.1:7701", url: "udpin://127.0.0.1:14540", radio: "mqtt://proxy:1884"}
  - {system_id: 2, agent: "127.0.0.1:7702", url: "udpin://127.0.0.1:14540", radio: "mqtt://proxy:1884"}
