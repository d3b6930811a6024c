"""`facts/pretrain_180m` in plain PyTorch, on random inputs of the same sizes, with its four losses."""

import torch
from pytorch_models import DEVICE, autocast, training_work, updater
from sizes import ENTITIES, KEYS, RELATIONS, WORDS
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import BertConfig, BertModel
from workers import Work

LENGTH, MENTIONS, LOWER_LAYERS, KEYS_READ, OBJECTS = 128, 5.3, 4, 8, 32


class FactsAsExperts(nn.Module):
    def __init__(self, build_keys: bool) -> None:
        super().__init__()
        self.build_keys = build_keys
        config = BertConfig(vocab_size=WORDS, attention_probs_dropout_prob=0.0)
        self.bert = BertModel(config, add_pooling_layer=False)
        self.entities = nn.Parameter(0.3 * torch.randn(ENTITIES, 176))
        self.relations = nn.Parameter(0.3 * torch.randn(RELATIONS, 96))
        self.null_key = nn.Parameter(torch.randn(256) / 16)
        self.mention, self.context, self.object = (nn.Linear(2 * 768, 176) for _ in range(3))
        self.read, self.read_norm = nn.Linear(176, 768), nn.LayerNorm(768)
        self.lookup, self.key = nn.Linear(2 * 768, 256), nn.Linear(176 + 96, 256, bias=False)
        self.register_buffer("key_subjects", torch.randint(ENTITIES, (KEYS,)).sort().values)
        self.register_buffer("key_relations", torch.randint(RELATIONS, (KEYS,)))
        self.register_buffer("key_objects", torch.randint(ENTITIES, (KEYS, OBJECTS), dtype=torch.int32))

    def key_scores(self, v: Tensor) -> Tensor:
        def rows(table: Tensor, numbers: Tensor) -> Tensor:
            return table.index_select(0, numbers)

        if self.build_keys:
            parts = rows(self.entities, self.key_subjects), rows(self.relations, self.key_relations)
            return v @ self.key(torch.cat(parts, dim=1)).T
        to_subject, to_relation = (v @ self.key.weight).split([176, 96], dim=1)
        by_subject, by_relation = self.entities @ to_subject.T, self.relations @ to_relation.T
        return (rows(by_subject, self.key_subjects) + rows(by_relation, self.key_relations)).T

    def forward(self, ids: Tensor, spans: Tensor, links: Tensor, right_keys: Tensor) -> Tensor:
        """The first of the `spans` and `links` are the passages' masks and answers."""
        masks, x = len(ids), self.bert.embeddings(ids)
        for layer in self.bert.encoder.layer[:LOWER_LAYERS]:
            x = layer(x)
        x = x.flatten(0, 1)
        linking = (self.mention(x[spans].flatten(1)) @ self.entities.T).log_softmax(dim=1)
        read = self.read(linking.exp() @ self.entities)
        x = self.read_norm(x.index_add(0, spans[:, 0], read.to(x.dtype))).unflatten(0, ids.shape)
        for layer in self.bert.encoder.layer[LOWER_LAYERS:]:
            x = layer(x)
        ends = x.flatten(0, 1)[spans].flatten(1)
        c, v = self.context(ends), self.lookup(ends[:masks])

        keys = torch.cat([(v @ self.null_key)[:, None], self.key_scores(v)], dim=1).log_softmax(dim=1)
        best, kept = keys[:, 1:].topk(KEYS_READ)
        objects = self.entities[self.key_objects[kept]]
        alpha = torch.einsum("qkod,qd->qko", objects, self.object(ends[:masks])).softmax(dim=2)
        f, p = (
            torch.einsum("qko,qkod->qd", best.softmax(dim=1)[..., None] * alpha, objects),
            keys[:, :1].exp(),
        )
        queries = torch.cat([p * c[:masks] + (1 - p) * f, c[masks:]])
        chosen = linking.gather(1, links[:, None])[masks:].sum() + keys.gather(1, right_keys[:, None]).sum()
        return (cross_entropy(queries @ self.entities.T, links, reduction="sum") - chosen) / masks


def training(passages: int, precision: str, build_keys: bool) -> Work:
    """With `build_keys`, a key is made as the paper writes it. Without, it is scored from its two halves."""
    torch.manual_seed(0)
    model, mentions = FactsAsExperts(build_keys).to(DEVICE).train(), round(MENTIONS * passages)
    firsts = torch.randperm(passages * LENGTH - 1)[:mentions]
    inputs = [
        torch.randint(WORDS, (passages, LENGTH)),
        torch.stack([firsts, firsts + 1], dim=1),
        torch.randint(ENTITIES, (mentions,)),
        torch.randint(KEYS, (passages,)),
    ]
    inputs, update = [x.to(DEVICE) for x in inputs], updater(model)

    def step(_: int) -> None:
        with autocast(precision):
            loss = model(*inputs)
        loss.backward()
        update()

    note = f"{sum(x.numel() for x in model.parameters()) / 1e6:.1f}M parameters"
    return training_work(step, passages, [passages], note)
