"""Facts as Experts as a task."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, PRNGKeyArray

from jaxdial.backbones import Encoder, encoder
from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Arrays, Pack
from jaxdial.engine.encoders import Backbone
from jaxdial.engine.sources import locate
from jaxdial.engine.task import Result, Task, official_ids
from jaxdial.errors import InputError
from jaxdial.records import read_json, write_json
from jaxdial.tasks.facts import readout
from jaxdial.tasks.facts.clozes import Cloze, ClozeMaker
from jaxdial.tasks.facts.config import FactsConfig
from jaxdial.tasks.facts.data import MASK, Example, parse_example, read_examples
from jaxdial.tasks.facts.edits import read_edits
from jaxdial.tasks.facts.knowledge import read_knowledge_base
from jaxdial.tasks.facts.memory import Entities, on_shards
from jaxdial.tasks.facts.model import FactsAsExperts
from jaxdial.tasks.facts.stacks import starting_stacks
from jaxdial.tasks.facts.store import Keys, Store
from jaxdial.tasks.facts.vectors import carry_over, name_vectors
from jaxdial.text.familiarity import fingerprint, grams_of
from jaxdial.text.metrics import percent

_CITED = 0.05  # A key with a smaller weight than this is not among the facts that were read.
_WORDED = 20_000  # Questions, evenly spread, whose wording a run keeps.


class Facts(Task[FactsConfig, Example, Cloze]):
    config_type = FactsConfig
    main_score = "hits@1"
    sharding = ((r"(^|/)entities/kernel$|^keys/", P("model")), *encoder.SHARDING)

    read = staticmethod(read_examples)
    parse = staticmethod(parse_example)

    def __init__(self, config: FactsConfig, backbone: Backbone, store: Store) -> None:
        self.config, self.backbone, self.store = config, backbone, store
        #: Fingerprints of the words and pairs that training questions have around their names.
        self.wording: set[int] = set()
        self.keys = Keys(store, config.knowledge)
        self.row_length = min(config.inputs.length, backbone.config.max_length)
        self.units_per_pack = config.inputs.per_pack
        self.maker = ClozeMaker(config, backbone.tokenizer, self.row_length, store, self.keys)
        self.module = FactsAsExperts(
            Encoder(backbone.config, runtime.compute_dtype(config.precision), config.attention),
            config.memory,
            config.model.lower_layers,
            len(store.entities),
            store.rows,
            len(self.keys.relation_names),
        )

    @staticmethod
    def topic(example: Example) -> str:
        return example.text

    @classmethod
    def prepare(cls, config: FactsConfig, examples: Sequence[Example]) -> tuple[Self, Params]:
        base = read_knowledge_base(locate(config.knowledge.path))
        if not base.facts:
            raise InputError(f"{config.knowledge.path}: holds no facts")
        store = Store.build(base, config.knowledge.withhold)
        backbone, stacks = starting_stacks(config.model, config.seed)
        words = stacks["embeddings"]["words"]["embedding"]
        vectors = name_vectors(store, backbone.tokenizer, words, config.memory.entity_width)
        task = cls(config, backbone, store)
        if len(examples) and examples[0].mentions is None:
            for index in range(0, len(examples), -(-len(examples) // _WORDED)):
                text = examples[index].text.replace(MASK, "")
                holes = [name[:2] for name in task.maker.names.find(text, 1)]
                task.wording.update(map(fingerprint, grams_of(text, holes)))
        return task, {"encoder": stacks, "entities": {"kernel": vectors}}

    def save(self, folder: Path) -> None:
        self.backbone.save(folder)
        self.store.save(folder)
        write_json(folder / "wording.json", sorted(self.wording))

    @classmethod
    def restore(cls, config: FactsConfig, folder: Path) -> Self:
        trained = Store.restore(folder)
        task = cls(config, Backbone.restore(config.model, folder), read_edits(folder).apply(trained))
        if (folder / "wording.json").exists():
            task.wording = set(read_json(folder / "wording.json"))
        return task

    def adapter(self, assets: Path) -> Callable[[Params], Params] | None:
        old, new = Store.restore(assets), self.store
        if (old.entities, old.relations) == (new.entities, new.relations):
            return None
        return partial(
            carry_over,
            old=old,
            new=new,
            inverse=self.config.knowledge.inverse,
            tokenizer=self.backbone.tokenizer,
        )

    def fixed(self, shards: int) -> Params:
        return {"keys": self.keys.tables(shards)} if self.config.memory.facts else {}

    def check(self, examples: Sequence[Example], place: str) -> None:
        self.backbone.check_script([example.text.replace(MASK, "") for example in examples], place)
        labels = [example.answers for example in examples if example.answers]
        if len(labels) > 1 and not any(answer in self.store.numbers for some in labels for answer in some):
            raise InputError(
                f"{place}: its entities, such as {labels[0][0]!r}, are not in {self.config.knowledge.path}"
            )

    def encode(self, examples: Sequence[Example], train: bool) -> list[Cloze]:
        return self.maker.encode(examples, train)

    def sample(self, groups: list[Cloze], rng: np.random.Generator) -> list[Cloze]:
        return [self.maker.draw(cloze, rng) for cloze in groups]

    def pack(self, groups: Sequence[Cloze], train: bool) -> list[Pack[Cloze]]:
        return [self.maker.pack(some) for some in batched(groups, self.config.inputs.per_pack)]

    def collate(self, pack: Pack[Cloze]) -> Arrays:
        return self.maker.collate(pack)

    def init(self, key: PRNGKeyArray) -> Params:
        def zeros(*shape: int) -> Array:
            return jnp.zeros(shape, int)

        pack = {name: zeros(1, 2) for name in ("ids", "segments", "types", "mention_at")}
        pack |= {
            "mask_at": zeros(1),
            "candidates": zeros(1, 1, 2),
            "cues": zeros(1, 1, 4),
            "relation_overlap": zeros(1, 1),
        }
        return self.module.init(key, pack)["params"]

    def _read_out(
        self, head: Callable[..., Any], params: Params, pack: Arrays, *more: Any, **options: Any
    ) -> Any:
        queries = self.module.apply({"params": params}, pack, **options)

        def on_shard(tables: tuple[Array, Arrays], *whole: Any) -> Any:
            return head(
                Entities(tables[0], len(self.store.entities), self.module.encoder.dtype), tables[1], *whole
            )

        return on_shards(on_shard, (params["entities"]["kernel"], params.get("keys")), queries, *more)

    def loss(self, params: Params, pack: Arrays, key: PRNGKeyArray) -> dict[str, Array]:
        losses = partial(readout.losses, config=self.config)
        return self._read_out(losses, params, pack, pack, train=True, rngs={"dropout": key})

    def predict(self, params: Params, pack: Arrays) -> readout.Prediction:
        return self._read_out(partial(readout.predict, memory=self.config.memory), params, pack)

    def decode(
        self, examples: Sequence[Example], outputs: Iterable[tuple[Pack[Cloze], readout.Prediction]]
    ) -> list[Result]:
        return [
            self._result(cloze.example, jax.tree.map(lambda x, slot=slot: x[slot], predictions))
            for pack, predictions in outputs
            for slot, cloze in enumerate(pack.groups)
        ]

    def _result(self, example: Example, prediction: readout.Prediction) -> Result:
        scores = Counter(dict(zip(prediction.entities.tolist(), prediction.guessed.tolist(), strict=True)))
        facts = []
        if recall := prediction.recall:
            keys = (x.tolist() for x in (*recall.keys[:3], recall.key))
            # Every object of the right key is a right answer, so they do not share its weight.
            shares = np.exp(recall.object - recall.object.max(axis=1, keepdims=True)).tolist()
            for subject, relation, objects, log_weight, by_object in zip(*keys, shares, strict=True):
                weight = math.exp(log_weight)
                for object_, share in zip(filter(None, objects), by_object, strict=False):
                    scores[object_] += weight * share * (self.config.memory.readout == "copy")
                    if weight >= _CITED:
                        facts.append(
                            self.keys.fact(subject, relation, object_)._asdict() | {"score": min(1.0, weight)}
                        )
        del scores[0]
        ranked = [(self.store.entity(number), score) for number, score in scores.most_common(readout.ANSWERS)]
        answers = [{"entity": x.id, "name": x.name, "score": min(1.0, score)} for x, score in ranked]
        return ({} if example.id is None else {"id": example.id}) | {"answers": answers, "facts": facts}

    def score(self, examples: Sequence[Example], results: Sequence[Result]) -> dict[str, Any]:
        """An example is answerable if a key of an entity that it mentions holds one of its answers."""
        hits = [r["answers"][0]["entity"] in x.answers for x, r in zip(examples, results, strict=True)]
        answerable = [hit for x, hit in zip(examples, hits, strict=True) if self.maker.labels(x)[1]]
        report = {"answerable_hits@1": percent(answerable)} if answerable else {}
        return {"hits@1": percent(hits), **report, "answerable_examples": len(answerable)}

    def official(self, examples: Sequence[Example], results: Sequence[Result]) -> dict[str, list[str]]:
        ids = official_ids(example.id for example in examples)
        return {
            id_: [x["entity"] for x in result["answers"]] for id_, result in zip(ids, results, strict=True)
        }
