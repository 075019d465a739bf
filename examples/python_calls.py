"""The CLI commands as Python calls. It writes into the working directory."""

import hil

scenario = hil.init("rescue", "mine.yaml")
print("area:", hil.check(scenario)["area_m2"], "m²")
print("built in:", list(hil.built_in()["links"]), "| default backend:", hil.doctor()["default_backend"])
print("keys:", list(hil.schema("scenario")["properties"]))

result = hil.run(scenario, backend="fast", link="sik", seed=3)
print("run:", result.verdict, result.score, result.folder)

for row in hil.sweep(scenario, policies=["student"], links=["lora"], vary={"vehicles": [3, 6]}, seeds=20)["rows"]:
    print("sweep:", row["set"], row["score"], row["score_ci95"])
print("suite:", hil.suite("smoke", backend="fast")["verdict"])

print("fitted loss:", hil.fit_link(result.folder).loss)
print("airtime:", hil.link_airtime("lora", 16)["airtime_ms"], "ms")
print("budget:", hil.link_budget("sik", vehicles=6)["bytes_per_s"], "B/s each")
