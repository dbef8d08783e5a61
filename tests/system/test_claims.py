import numpy as np

from nballoc.system.claims import Claims, quiet_addresses


def test_the_quiet_addresses_keep_away_from_every_landmark():
    quiet = quiet_addresses(2**20, 5 * 2**40, 2**40)
    assert 2 * 2**40 <= quiet.start < quiet.stop <= 4 * 2**40
    assert len(quiet) > 2**40


def claim(claims, nbytes):
    claims.claim(starts := [], nbytes)
    return starts


def test_claims_never_overlap_and_merge_again():
    claims, held, random = Claims(range(64, 2**16)), {}, np.random.default_rng(0)
    for nbytes in random.integers(1, 900, 2000).tolist():
        for address in claim(claims, nbytes):
            assert all(address + nbytes <= at or at + n <= address for at, n in held.items())
            held[address] = nbytes
        if random.random() < 0.45 and held:
            address = list(held)[random.integers(len(held))]
            claims.give_back([address], held.pop(address))
    for address, nbytes in held.items():
        claims.give_back([address], nbytes)
    assert (claim(claims, 2**16 - 64), claim(claims, 1)) == ([64], [])
