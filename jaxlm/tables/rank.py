"""Decide which factors of each term drop a column, so that the design has full rank."""

from collections.abc import Container, Iterable, Iterator
from itertools import product

# A product of factors, each marked as reduced or not.
Piece = tuple[tuple[str, bool], ...]
_Key = frozenset[tuple[str, bool]]


def full_rank_pieces(terms: Iterable[tuple[str, ...]], spanning: Container[str]) -> Iterator[list[Piece]]:
    """Yield for each term the pieces that add to the earlier terms just what they lack.

    A factor in `spanning` is a constant plus its reduced columns. Multiplied out, a term is then a sum of
    products that do not overlap. Those not met before are kept, and folded together again where possible.
    """
    met: set[_Key] = set()
    for term in terms:
        choices = [[((f, True),), ()] if f in spanning else [((f, False),)] for f in term]
        products = [sum(choice, ()) for choice in product(*choices)]
        new = [piece for piece in products if frozenset(piece) not in met]
        met.update(map(frozenset, new))
        yield _fold(new)


def _fold(pieces: list[Piece]) -> list[Piece]:
    """Replace A and A:reduced by A:full, shortest first, which is the order that formulaic's names follow."""
    folded: dict[_Key, tuple[int, Piece]] = {}
    for place, piece in enumerate(sorted(pieces, key=len)):
        while True:
            shorter = {frozenset(piece) - {(name, True)}: name for name, reduced in piece if reduced}
            partner = min(shorter.keys() & folded.keys(), key=folded.__getitem__, default=None)
            if partner is None:
                break
            del folded[partner]
            piece = tuple((name, reduced and name != shorter[partner]) for name, reduced in piece)
        folded[frozenset(piece)] = place, piece
    return [piece for _, piece in folded.values()]
