import pytest
from llmload_plugins.analyses.server_metrics.sources import Prometheus, PrometheusSettings
from scripted_server import steps, whole

from llmload.model.settings import Target, Tls


def test_a_ca_named_by_a_variable_is_trusted_for_prometheus(serve, private_ca, monkeypatch):
    context, ca = private_ca
    monkeypatch.setenv("TEAM_CA", ca)
    server = serve(tls=context, routes={"/api/v1/query": steps(whole(200, {"data": {"result": []}}))})
    source = Prometheus(PrometheusSettings(url=server.url), Target(tls=Tls(ca="${TEAM_CA}")), timeout_s=60)
    with pytest.raises(OSError, match="server that is up matches"):
        source.read()
    source.close()
