import pytest

from tests.support.proxy import PROVIDER_KEY

pytestmark = pytest.mark.contract

ADMIN = "the-first-admin-key"


@pytest.fixture
def keyed(start):
    return start(bootstrap_key=ADMIN, upstream_key="sk-the-proxys-own")


def issue(proxy, by=ADMIN, **wanted):
    return proxy.request("POST", "/v1/memory/keys", wanted, key=by).raise_for_status().json()


@pytest.mark.parametrize(
    "headers",
    [{"Host": "evil.example"}, {"Origin": "https://evil.example"}, {"Origin": "null"}, {"X-Forwarded-For": "10.0.0.1"}],
)
def test_open_mode_serves_only_this_machine(proxy, upstream, headers):
    assert proxy.chat("hi", headers=headers).status_code == 403
    assert proxy.request("GET", "/v1/memory/export", headers=headers).status_code == 403
    assert upstream.requests == []


@pytest.mark.contract
def test_the_first_key_ends_open_mode_and_revoking_it_does_not_bring_it_back(start):
    proxy = start()
    proxy.tell("I live in Porto.")
    key = issue(proxy, by=None, role="admin")
    assert proxy.chat("hi").status_code == 401
    assert "Porto" in proxy.block("Where do I live?", key=key["key"])

    proxy.request("DELETE", f"/v1/memory/keys/{key['id']}", key=key["key"]).raise_for_status()
    assert proxy.chat("hi", key=key["key"]).status_code == 401
    assert start().chat("hi").status_code == 401


@pytest.mark.contract
def test_a_memlane_key_never_reaches_the_provider_and_is_stored_hashed(keyed, upstream):
    keyed.chat("hi", key=ADMIN)
    assert upstream.last.headers["authorization"] == f"Bearer {PROVIDER_KEY}"
    keyed.chat("hi", headers={"Authorization": f"Bearer {ADMIN}"})
    assert upstream.last.headers["authorization"] == "Bearer sk-the-proxys-own"
    assert ADMIN not in str(upstream.requests)
    assert ADMIN.encode() not in keyed.stored_bytes()


@pytest.mark.contract
def test_a_bound_key_names_its_user_and_no_other(keyed):
    key = issue(keyed, user="ann")["key"]
    keyed.tell("I live in Porto.", user=None, key=key)
    assert "Porto" in keyed.block("Where do I live?", user="ann", key=ADMIN)
    assert keyed.chat("hi", user="bob", key=key).status_code == 403
    assert keyed.request("GET", "/v1/memory/export", user="bob", key=key).status_code == 403


@pytest.mark.parametrize(
    ("role", "statuses"), [("chat", [200, 403, 403]), ("manage", [200, 200, 403]), ("admin", [200, 200, 200])]
)
def test_roles(keyed, role, statuses):
    key = issue(keyed, role=role)["key"]
    responses = [keyed.request("GET", path, key=key) for path in ("/v1/memory/export", "/v1/memory/keys")]
    assert [response.status_code for response in [keyed.chat("hi", key=key), *responses]] == statuses


def test_a_tenants_admin_reaches_no_other_tenant(keyed):
    theirs, ours = issue(keyed, tenant="acme", role="admin"), issue(keyed)
    key = theirs["key"]
    assert keyed.request("POST", "/v1/memory/keys", {"tenant": "default"}, key=key).status_code == 403
    assert keyed.request("DELETE", f"/v1/memory/keys/{ours['id']}", key=key).status_code == 404
    assert [each["id"] for each in keyed.request("GET", "/v1/memory/keys", key=key).json()["data"]] == [theirs["id"]]


@pytest.mark.parametrize("path", ["/v1/files", "/v1/models/%2e%2e/files", "/v1/chat/completions/abc"])
def test_the_proxys_provider_key_opens_no_stored_data(keyed, upstream, path):
    assert keyed.request("GET", path, headers={"Authorization": f"Bearer {ADMIN}"}).status_code in (400, 403)
    assert upstream.requests == []
