from llmload.secrets import redact, redact_settings, remember_variables, substitute

BASE = "workload: {kind: fixed}\nload: {users: 1, requests: 1}\n"


def test_masking_and_substituting_remember_nothing(monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "first-marker")
    assert substitute("a ${TEAM_KEY}") == "a first-marker"
    assert redact_settings({"password": "second-marker"}) == {"password": "***"}
    assert redact("first-marker second-marker") == "first-marker second-marker"
    remember_variables("${TEAM_KEY} ${NOT_SET_ANYWHERE}")
    assert redact("first-marker") == "${TEAM_KEY}"


def test_loading_a_scenario_hides_its_secrets_wherever_they_were_written(plan):
    loaded = plan(
        BASE + "target: {headers: {X-Key: marker-file}}\nsweep: {target.headers.Cookie: [marker-one, marker-two]}",
        "target.headers.X-Token=marker-replaced",
        "target.headers.X-Token=marker-set",
    )
    assert redact("marker-file marker-one marker-two marker-replaced marker-set") == "*** *** *** *** ***"
    assert "marker" not in str([loaded.overrides, [(cell.name, cell.axes) for cell in loaded.cells]])


def test_an_error_does_not_quote_a_secret(errors):
    assert "marker" not in errors(BASE + "target: {headers: {X-Key: marker-quoted}}\nseed: marker-quoted")
