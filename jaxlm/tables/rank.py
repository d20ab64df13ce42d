"""Decide which factors of each term drop a column, so that the design has full rank."""

from collections.abc import Container, Iterable
from itertools import product

# A product of factors, each marked as reduced or not.
Piece = tuple[tuple[str, bool], ...]


def full_rank_pieces(terms: Iterable[tuple[str, ...]], spanning: Container[str]) -> list[list[Piece]]:
    """For each term, the pieces that add to the earlier terms just what they lack.

    A factor in `spanning` is a constant plus its reduced columns. Multiplied out, a term is then a sum of
    products that do not overlap. Those not met before are kept, and folded together again where possible.
    """
    met: set[frozenset[tuple[str, bool]]] = set()
    pieces = []
    for term in terms:
        choices = [[((f, True),), ()] if f in spanning else [((f, False),)] for f in term]
        products = [sum(choice, ()) for choice in product(*choices)]
        new = [piece for piece in products if frozenset(piece) not in met]
        met.update(map(frozenset, new))
        pieces.append(_fold(new))
    return pieces


def _fold(pieces: list[Piece]) -> list[Piece]:
    """Replace A and A:reduced by A:full, shortest first, which is the order that formulaic's names follow."""
    folded: list[Piece] = []
    for piece in sorted(pieces, key=len):
        for other in folded:
            extra = set(piece) - set(other)
            if len(piece) == len(other) + 1 and len(extra) == 1 and min(extra)[1]:
                whole = tuple((name, reduced and (name, reduced) not in extra) for name, reduced in piece)
                folded = _fold([*(kept for kept in folded if kept != other), whole])
                break
        else:
            folded.append(piece)
    return folded
