"""The guard as a function, with a stand-in resolver. Nothing here opens a connection."""

import socket

import pytest

from mcp_hooks._util.errors import HooksError
from mcp_hooks.net.guard import AddressRefused, Guard, parse_url

pytestmark = pytest.mark.anyio

NAMES = {
    "public.test": ["93.184.216.34", "2606:2800:220:1::1"],
    "private.test": ["10.1.2.3"],
    "mixed.test": ["93.184.216.34", "192.168.0.1"],
    "metadata.test": ["169.254.169.254"],
    "localhost": ["::1", "127.0.0.1"],
}
LINK_LOCAL = """169.254.169.254 2852039166 0xA9FEA9FE 0xa9.0xfe.0xa9.0xfe 0251.0376.0251.0376 169.254.43518 169.16689662
    169.254.169.254. [::ffff:169.254.169.254] [::ffff:a9fe:a9fe] [::a9fe:a9fe] [64:ff9b::a9fe:a9fe] [2002:a9fe:a9fe::]
    [2001:0:4136:e378:8000:63bf:5601:5601] [fe80::1] [fe80::1%25eth0] [fd00:ec2::254] public.test@169.254.169.254
    user:public.test@metadata.test metadata.test METADATA.test."""
PRIVATE = """10.0.0.1 10.1 167772161 0x0a000001 172.16.0.1 192.168.1.1 100.64.0.1 [fd12::1] [::ffff:10.0.0.1]
    [64:ff9b::a00:1] [2002:c0a8:101::1] private.test mixed.test"""
LOOPBACK = "127.0.0.1 127.1 2130706433 0x7f.1 017700000001 [::1] [::ffff:127.0.0.1] [2002:7f00:1::] localhost"
RESERVED = "0.0.0.0 0 [::] 224.0.0.1 255.255.255.255 192.0.2.1 198.18.0.1 240.0.0.1 [ff02::1] [fec0::1] [2001:db8::1]"


async def resolver(host):
    if host.rstrip(".") not in NAMES:
        raise socket.gaierror(socket.EAI_NONAME, "unknown")
    return NAMES[host.rstrip(".")]


async def addresses(url, trusted=False, **rules):
    return await Guard(resolver=resolver, **rules).addresses(parse_url(url), trusted=trusted)


@pytest.mark.parametrize("host", LINK_LOCAL.split())
@pytest.mark.parametrize("trusted", [False, True])
async def test_link_local_is_refused_to_everyone_in_every_spelling(host, trusted):
    with pytest.raises(HooksError, match=r"link-local|not valid"):
        await addresses(f"https://{host}/", trusted, allow_private_networks=True)


@pytest.mark.parametrize("host", PRIVATE.split())
async def test_a_private_address_needs_the_setting_and_https(host):
    with pytest.raises(AddressRefused, match="allow_private_networks"):
        await addresses(f"https://{host}/")
    with pytest.raises(AddressRefused, match="use https"):
        await addresses(f"http://{host}/", allow_private_networks=True)
    assert await addresses(f"https://{host}/", allow_private_networks=True)
    assert await addresses(f"http://{host}/", trusted=True)


@pytest.mark.parametrize("host", LOOPBACK.split())
async def test_loopback_follows_its_setting(host):
    assert set(await addresses(f"http://{host}:9/")) <= {"127.0.0.1", "::1"}
    with pytest.raises(AddressRefused, match="allow_loopback"):
        await addresses(f"https://{host}/", allow_loopback=False, allow_private_networks=True)


@pytest.mark.parametrize("host", RESERVED.split())
async def test_a_model_cannot_use_a_reserved_address(host):
    with pytest.raises(AddressRefused, match="not a public one"):
        await addresses(f"https://{host}/", allow_private_networks=True)


async def test_a_public_name_gives_its_checked_addresses_but_only_over_https():
    assert await addresses("https://public.test/x") == NAMES["public.test"]
    with pytest.raises(AddressRefused, match="use https"):
        await addresses("http://public.test/x")


async def test_allowed_hosts_bind_the_model_but_not_the_operator():
    assert await addresses("https://PUBLIC.test./", allowed_hosts=["*.test"])
    assert await addresses("http://localhost/", trusted=True, allowed_hosts=[])
    with pytest.raises(AddressRefused, match="allowed_hosts"):
        await addresses("http://public.test@localhost/", allowed_hosts=["public.test"])


async def test_a_failed_look_up_is_a_network_error_and_does_not_stop_a_subscription():
    with pytest.raises(socket.gaierror):
        await addresses("https://nowhere.test/")
    assert await Guard(resolver=resolver).check(parse_url("https://nowhere.test/")) is None


@pytest.mark.parametrize(
    "url",
    [
        "",
        "example.com/hook",
        "ftp://a/",
        "file:///etc/passwd",
        "https://",
        "https://a:99999/",
        "https://a b/",
        "https://a/\r\nX: y",
        "https://a..b/",
    ],
)
def test_a_bad_url_is_a_sentence(url):
    with pytest.raises(HooksError, match="The URL"):
        parse_url(url)
