"""Bad requests to a real server, and bad replies to a real client."""

import collections
import ctypes
import gc
import json
import os
import random
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress

import numpy as np
import pytest

import nballoc
from nballoc import AllocationError, GlobalData, ServiceError
from nballoc.services import protocol
from nballoc.services.layouts import Layout
from nballoc.services.protocol import HEADER, Kind, message, pack, unpack
from nballoc.services.records import Handle
from nballoc.services.shared_store import SharedStore
from tests.services.service_contract import ARRAYS, eventually
from tests.support import MIB, ROOT, needs_shared_memory

pytestmark = [pytest.mark.slow, needs_shared_memory]

LIMIT = 8 * MIB
DOCUMENTED = {
    AllocationError,
    ServiceError,
    ValueError,
    nballoc.ReleasedHandleError,
    nballoc.UnknownHandleError,
}
NUMBERS = [0, 1, 2, 63, -1, -64, LIMIT - 1, LIMIT, LIMIT + 1, 2**31, 2**62, 2**63 - 1, -(2**63)]
DTYPES = ["O", "|O8", "T", "|S0", "<U0", "|V0", "<i3", "|a5", "i4,O", "(2,", "<M8[s/0]", "<m8[0s]"]
DTYPES += ["<M8", "<M8[9999999999999Y]", "<U999999999", "|V2147483647", "|S" + "9" * 30, "<f16"]
VALUES = [None, True, 1.5, float("nan"), float("inf"), 10**400, "", "F", "\ud800", "x" * 5000]
VALUES += [[], {}, [1] * 70, [2**40, 2**40], [0, 2**62], ["<f8", [2**31]], *NUMBERS, *DTYPES]
ERRORS = [AllocationError(1, 2, 3, 4, "limit"), ValueError("x"), nballoc.UnknownHandleError("x")]


def damage_bytes(rng, data):
    at = rng.randrange(len(data) + 1)
    return rng.choice(
        [
            data[:at],
            data[:at] + rng.randbytes(1) + data[at + 1 :],
            data[:at] + rng.randbytes(rng.choice([1, 8, 100])) + data[at:],
            data * 2,
            rng.randbytes(rng.randrange(64)),
        ]
    )


def damage_number(rng, body):
    at = 8 * rng.randrange(2 if len(body) >= 16 else 1)
    return body[:at] + pack([rng.choice(NUMBERS)]) + body[at + 8 :]


def damage_value(rng, value):
    if not (value and isinstance(value, list | dict)) or rng.random() < 0.1:
        return rng.choice(VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = damage_value(rng, value[key])
    return value


def damage_json(rng, text):
    if rng.random() < 0.95:
        return json.dumps(damage_value(rng, json.loads(text))).encode()
    depth = rng.choice([30, 300, 900, 20_000])
    before, after = rng.choice([(b"[", b",[1]]"), (b'{"names":["a"],"formats":[', b"]}")])
    return b"[[1]," + before * depth + b'"<f8"' + after * depth + b',"C"]'


def damage_frame(rng, kind, body):
    """Bytes after which the peer may wait for more, so that the sender must hang up."""
    if rng.random() < 0.5:
        return damage_bytes(rng, message(kind, body))
    length = rng.choice([0, len(body) + 1, protocol.LARGEST_BODY, 2**32 - 1])
    return HEADER.pack(b"NBAL", rng.choice([1, 1, 1, 0, 2]), kind, length) + body


def receive(peer):
    """The kind and the body of a message, or `None` once the peer has hung up."""
    with suppress(ConnectionError), peer.makefile("rb") as stream:
        if header := stream.read(HEADER.size):
            kind, length = protocol.read_header(header)
            return kind, stream.read(length)
    return None


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


class BadClient:
    def __init__(self, rng, bystander, origin, serials):
        self.rng, self.bystander, self.origin = rng, bystander, origin
        self.serials, self.detached = serials, set()
        self.counts = collections.Counter()

    def converse(self, address):
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(60)
            peer.connect(address)
            self.counts["connections"] += 1
            self.exports, self.drafts = [0], []
            if self.rng.random() < 0.95:
                self.ask(peer, Kind.HELLO, b"")
            while self.misbehave(peer, *self.request()):
                pass

    def request(self):
        """A well-formed request, at whatever point of the conversation."""
        rng, export = self.rng, len(self.exports)
        self.exports.append(export)
        serial, array = rng.choice(self.serials[:2] + self.serials[-4:]), self.any_array()
        if self.drafts and rng.random() < 0.5:
            return Kind.PUBLISH, pack([self.drafts.pop()])
        layout = Layout.of(array).encode()
        create = Kind.CREATE, pack([export, rng.choice([array.nbytes] * 5 + [3 * MIB])]) + layout
        requests = [
            *[create] * 3,
            (Kind.GET, pack([export, serial])),
            *[(kind, pack([serial])) for kind in (Kind.ACQUIRE, Kind.ADOPT, Kind.DETACH)],
            (Kind.RELEASE, pack([serial] * rng.choice([0, 1, 1, 3, 1000]))),
            (Kind.UNEXPORT, pack(rng.choices(self.exports, k=rng.randrange(4)))),
            (rng.choice([Kind.LEAVE, Kind.STATS]), b""),
        ]
        return rng.choice(requests)

    def any_array(self):
        return self.rng.choice(list(ARRAYS.values()))

    def misbehave(self, peer, kind, body):
        rng, luck = self.rng, self.rng.random()
        if luck < 0.03:
            self.counts["broken frames"] += 1
            self.detached.update(self.serials[-4:] + self.serials[:2])
            with suppress(OSError):
                peer.sendall(damage_frame(rng, kind, body))
                peer.shutdown(socket.SHUT_WR)
            if luck < 0.02:  # or else leave without reading
                while peer_has_more(peer):
                    pass
            return False
        if luck < 0.06:
            kind = rng.choice([*Kind, 13, 2**16 - 1])
        elif luck < 0.09:
            body = damage_bytes(rng, body)
        elif luck < 0.2:
            body = damage_number(rng, body)
        elif luck < 0.6 and kind == Kind.CREATE:
            body = body[:16] + damage_json(rng, body[16:])
        return self.ask(peer, kind, body)

    def ask(self, peer, kind, body):
        self.counts["requests"] += 1
        peer.sendall(message(kind, body))
        outcome, reply = receive(peer)
        if outcome == Kind.ERROR:
            error = protocol.decode_error(reply)
            assert type(error) in DOCUMENTED
            self.counts[type(error).__name__] += 1
            assert not isinstance(error, ServiceError) or receive(peer) is None
            return not isinstance(error, ServiceError)
        assert outcome == Kind.OK
        assert protocol.is_reply_to(kind, reply)
        if kind == Kind.CREATE:
            self.drafts.append(unpack(body[:8])[0])
        elif kind == Kind.DETACH:
            self.detached.update(unpack(body))
        elif kind == Kind.PUBLISH:
            self.serials += unpack(reply)
            self.counts["layouts read by another client"] += 1
            with suppress(ServiceError):
                touch(self.bystander.get(Handle(self.origin, self.serials[-1])))
        return True


def peer_has_more(peer):
    with suppress(ConnectionError):
        return peer.recv(MIB)
    return b""


def touch(array):
    assert not array.dtype.hasobject
    assert not array.flags.writeable
    if array.nbytes:
        assert len(np.frombuffer(array.base, np.uint8).tobytes()) == array.nbytes


@contextmanager
def silent_server(address):
    command = [sys.executable, "-W", "error", "-m", "nballoc", "serve", f"--limit={LIMIT}"]
    with open(f"{address}.stderr", "w+") as errors:
        options = {"stdout": subprocess.PIPE, "stderr": errors, "cwd": ROOT}
        with subprocess.Popen([*command, f"--address={address}"], **options) as process:
            try:
                process.stdout.readline()
                yield process
            finally:
                process.terminate()
                process.wait()
                errors.seek(0)
                assert (process.returncode, errors.read()) == (0, "")


@pytest.fixture
def address(tmp_path_factory):
    return str(tmp_path_factory.mktemp("f") / "socket")


@pytest.mark.slow
def test_bad_requests(address, effort, seed):
    with silent_server(address) as process, nballoc.connect(address) as service:
        pattern = np.arange(10_000)
        kept, released = service.put(pattern), service.put(pattern)
        exported, origin = service.get(released.handle), kept.handle._origin
        released.release()
        before = service.stats(), descriptors(process.pid)
        client = BadClient(random.Random(seed), service, origin, [1, 2])
        for _ in range(effort(150, 12_000)):
            client.converse(address)
        print(dict(client.counts))

        eventually(lambda: descriptors(process.pid) == before[1])
        for serial in client.detached:
            with suppress(ValueError, KeyError):
                while True:
                    GlobalData(service, Handle(origin, serial)).release()
        assert service.stats() == before[0]
        assert np.array_equal(service.get(kept.handle), pattern)
        assert np.array_equal(exported, pattern)
        del kept, exported
        assert service.create(LIMIT, np.uint8).array.size == LIMIT
    assert all(client.counts[kind.__name__] for kind in DOCUMENTED)


class BadServer:
    """Has a real store work out each reply, and then spoils some."""

    def __init__(self, rng, store, listener):
        self.rng, self.store, self.listener = rng, store, listener
        self.counts = collections.Counter()

    def converse(self, client):
        peer, _ = self.listener.accept()
        with peer, suppress(OSError):
            while (request := receive(peer)) and self.reply(peer, client, *request):
                pass
        self.store.disconnect(client)

    def reply(self, peer, client, request, body):
        rng, luck, kind, memory = self.rng, self.rng.random(), Kind.OK, []
        try:
            if request == Kind.HELLO:
                body, *memory = self.store.connect(client)
            else:
                body = self.store.answer(client, request, body)
        except (KeyError, ValueError, AllocationError) as error:
            kind, body = Kind.ERROR, protocol.encode_error(error)
        self.counts["replies"] += 1
        self.counts["spoiled"] += 1
        if luck < 0.01:
            socket.send_fds(peer, [damage_frame(rng, kind, body)], memory)
            return False
        if luck < 0.02:
            kind = rng.choice([*Kind, 13])
        elif luck < 0.03:
            body = damage_bytes(rng, body)
        elif luck < 0.06:
            kind, body = Kind.ERROR, damage_json(rng, protocol.encode_error(rng.choice(ERRORS)))
        elif luck < 0.15 and request == Kind.HELLO:
            with open(ctypes.CDLL(None).memfd_create(b"unsealed", 0), "wb") as file:
                file.truncate(rng.choice([0, LIMIT]))
                memory = rng.choice(
                    [[], [file.fileno()], [file.fileno(), *memory], [peer.fileno()]]
                )
                socket.send_fds(peer, [message(kind, body)], memory)
            return False
        elif luck < 0.2 and body:
            body = damage_number(rng, body)
        elif luck < 0.8 and (request, kind) == (Kind.GET, Kind.OK):
            body = body[:16] + damage_json(rng, body[16:])
        else:
            self.counts["spoiled"] -= 1
        data = message(kind, body)
        peer.sendall(data[socket.send_fds(peer, [data], memory) :])
        return True


def use(service, array, outcomes):
    def draft():
        with service.create(array.shape, array.dtype) as draft:
            draft.array[...] = array

    with outcomes, service.put(array) as data:
        calls = [lambda: touch(service.get(data.handle))] * 5
        calls += [draft, service.stats, lambda: service.acquire(data.handle)]
        for call in [*calls, lambda: GlobalData(service, data.detach())]:
            with outcomes:
                call()


class Outcomes(collections.Counter):
    """As a context manager, it counts and swallows the documented errors."""

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self["success" if kind is None else kind.__name__] += 1
        return kind in DOCUMENTED


def test_bad_replies(address, effort, seed, caplog):
    caplog.set_level("ERROR", "nballoc")  # collected data warns of each failed release
    rng, outcomes = random.Random(seed), Outcomes()
    with closing(SharedStore(LIMIT)) as store, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        server = BadServer(random.Random(seed), store, listener)
        gc.collect()
        before = descriptors("self")
        for client in range(effort(100, 8000)):
            thread = threading.Thread(target=server.converse, args=[client], daemon=True)
            thread.start()
            with outcomes, nballoc.connect(address) as service:
                for array in rng.sample(list(ARRAYS.values()), 2):
                    use(service, array, outcomes)
            thread.join(60)
            assert not thread.is_alive()
        print(dict(server.counts), dict(outcomes))
        eventually(lambda: descriptors("self") <= before)
    assert outcomes["success"]
    assert outcomes["ServiceError"]
