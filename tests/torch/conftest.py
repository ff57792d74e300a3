import pytest
from support import forget_routes

from numbagemm.dispatch.call import Call
from numbagemm.dispatch.route import Route


@pytest.fixture
def launches(monkeypatch):
    """The first Call of each product that our kernels compute, by whichever path."""
    calls, run, make_route = [], Call.run, Route.__init__

    def counted_route(route, call, *arguments):
        make_route(route, call, *arguments)
        launch = route._launch
        route._launch = lambda *words: launch(*words) or calls.append(call) or 0

    def counted_run(call, *arguments):
        result = run(call, *arguments)
        calls.append(call)
        return result

    monkeypatch.setattr(Call, "run", counted_run)
    monkeypatch.setattr(Route, "__init__", counted_route)
    forget_routes()
    yield calls
    forget_routes()


@pytest.fixture
def precision_setting(torch):
    yield torch.set_float32_matmul_precision
    torch.set_float32_matmul_precision("highest")
