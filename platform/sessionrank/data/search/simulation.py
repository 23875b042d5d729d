"""Simulated search logs: one in which only the history tells two senses of a query apart, and a shop's."""

from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import numpy as np

from sessionrank.data.search.records import Query, Result, Session

SENSES = {
    "jaguar": {"engine garage petrol tyre": "sedan dealer coupe lease", "jungle safari zoo wild": "cub prey den fur"},
    "python": {"laptop disk server linux": "script module syntax list", "desert lizard swamp frog": "snake egg coil"},
    "apple": {"phone tablet screen battery": "stock store launch device", "oven flour sugar butter": "pie tree juice"},
    "bass": {"river boat hook lake": "fishing bait catch fillet", "drum piano concert band": "guitar strings solo amp"},
    "mercury": {"rocket comet moon star": "planet orbit crater probe", "acid copper flask zinc": "metal toxic liquid"},
    "bank": {"salary tax debt budget": "loan account branch credit", "canoe flood valley stream": "erosion mud shore"},
}
"""For each sense of a query, the words of the search before it, and the words of its documents. None is in both."""
_COLOURS = ("red", "blue", "green", "black", "white", "yellow")
_MATERIALS = ("oak", "steel", "glass", "leather", "plastic")
_THINGS = ("lamp", "chair", "table", "shelf", "mirror", "clock")
_SESSIONS_APART = 50_000
"""The log of the next seed begins so much later, so it can test a model of this one."""
_START = 1_704_067_200


def search_log(sessions: int, seed: int = 0) -> Iterator[Session]:
    """A search that shows an interest, then the ambiguous query, and last a query that names the sense."""
    random, names = np.random.default_rng(seed), list(SENSES)

    def senses_of(word: str) -> list[tuple[str, str]]:
        return list(SENSES[word].items())[:: random.choice([1, -1])]

    def words(pool: str) -> str:
        return " ".join(random.permutation(pool.split())[:2])

    def results(titles: list[str]) -> list[Result]:
        """The first title is clicked, wherever it is shown."""
        shown = random.permutation(len(titles))
        return [Result(id=titles[at].replace(" ", "-"), title=titles[at], clicked=bool(at == 0)) for at in shown]

    for number in range(sessions):
        word, *others = (names[at] for at in random.permutation(len(names))[:4])
        (interest, meant), (_, not_meant) = senses_of(word)
        strays = [senses_of(other)[0] for other in others]
        first = words(interest)
        senses = [f"{word} {words(meant)}", f"{word} {words(not_meant)}"]
        queries = [
            Query(query=first, results=results([f"{first} guide", *(f"{words(pool)} guide" for pool, _ in strays)])),
            Query(query=word, results=results(senses + [f"{others[at]} {words(strays[at][1])}" for at in range(2)])),
            Query(query=f"{word} {meant.split()[0]}"),
        ]
        time = _START + 600 * (number + seed % 16 * _SESSIONS_APART)
        yield Session.model_validate({"session": f"s{number}", "time": time, "queries": queries})


def shop_search_log(sessions: int, bias: float, seed: int = 0) -> Iterator[Session]:
    """Single searches with their true grades, and clicks that follow the position-based model.

    The engine puts dear products first, whatever their use. Rank r is looked at with the chance 1 / r^bias.
    """
    random, products = np.random.default_rng(seed), list(product(_COLOURS, _MATERIALS, _THINGS))
    prices, is_good = random.lognormal(3, 0.6, len(products)).round(2), random.random(len(products)) < 0.5
    for number in range(sessions):
        colour, material, thing = products[int(len(products) * random.random() ** 2)]
        pool = [
            at
            for at, other in enumerate(products)
            if other[2] == thing and (other[0] == colour or other[1] == material or at % 5 == 0)
        ]
        shown = random.choice(pool, 10, replace=False)
        shown = shown[np.argsort(-np.log(prices[shown]) + random.normal(0, 0.3, len(shown)))]
        grades = np.array([(products[at][0] == colour) + (products[at][1] == material) for at in shown])
        grades += (grades > 0) & is_good[shown]
        looked = random.random(len(shown)) < np.arange(1.0, len(shown) + 1) ** -bias
        clicks = looked & (random.random(len(shown)) < 0.05 + 0.9 * (2.0**grades - 1) / 7)
        results = [
            Result(
                id=f"p{at}",
                title=" ".join(products[at]),
                clicked=bool(click),
                grade=grade,
                features={"price": prices[at]},
            )
            for at, click, grade in zip(shown, clicks, grades, strict=True)
        ]
        queries = [Query(query=f"{colour} {material} {thing}", results=results)]
        yield Session.model_validate({"session": f"s{number}", "time": _START + 600 * number, "queries": queries})


def write_search_log(path: Path, sessions: int, seed: int = 0) -> None:
    _write(path, search_log(sessions, seed))


def write_shop_searches(path: Path, table: Path, sessions: int, seed: int = 0) -> None:
    """A log of ids and clicks, and the table that has the products' titles and prices."""
    log, rows = list(shop_search_log(sessions, 1.0, seed)), dict[object, str]()
    for query in (session.queries[0] for session in log):
        rows |= {r.id: f"{r.id},{r.title},{r.title.split()[1]},{r.features['price']}\n" for r in query.results}
        query.results = [Result(id=result.id, clicked=result.clicked) for result in query.results]
    table.write_text("".join(["id,title,material,price\n", *rows.values()]))
    _write(path, log)


def _write(path: Path, sessions: Iterable[Session]) -> None:
    with path.open("w") as file:
        file.writelines(session.model_dump_json(exclude_defaults=True) + "\n" for session in sessions)
