"""Programs for the tests of the views."""

import numpy as np

import passlab as pl

HOSTILE = ["<script>window.hacked=1</script>", '"];', "{a|b}", "<img src=x onerror=hacked=1>"]
X = np.random.default_rng(0).standard_normal((8, 48), dtype=np.float32)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layers(x):
    """Its sums run along both axes, so it has several kernels, and temporaries between them."""
    for _ in range(2):
        x = np.tanh(x - x.sum(axis=0)) / (1 + np.square(x).sum(axis=1, keepdims=True))
    return x


def chain(x, length=150):
    for count in range(length):
        x = np.expm1(x) if count == 100 else np.abs(x) - np.float32(count + 1)
    return x


@pl.rule("expm1")
def naive_expm1(node):
    """Compute expm1 from exp."""
    (x,) = node.operands
    if x.dtype != np.float32:
        return pl.decline("not float32")
    return np.exp(x) - 1


def with_rule(rule, function, *args):
    return pl.debug(function, *args, pipeline=pl.pipeline("cpu").insert(rule, before="fold-constants"))


def hostile():
    """Markup and DOT in the program's name, its values' names, its places, a source line, a rule and a decline."""

    @pl.rule("expm1", "exp")
    def rule(node):
        """<script>window.hacked=1</script> "]; {a|b}"""
        return pl.decline(" ".join(HOSTILE)) if node.op == "exp" else np.exp(node.operands[0]) - 1

    def function(x):
        return np.expm1(x / 1000) + np.exp(x).sum(axis=0)  # <script>window.hacked=1</script> "]; {a|b}

    module = pl.trace(function, X)
    body = [
        each._replace(location=each.location._replace(name=HOSTILE[at % len(HOSTILE)]))
        for at, each in enumerate(module.body.body)
    ]
    region = type(module.body)(module.body.parameters, tuple(body), module.body.outputs, module.body.output_types)
    names = {id: HOSTILE[id % len(HOSTILE)] for id in module.definitions}
    return with_rule(rule, module.replace(name="</title>" + "".join(HOSTILE), names=names, body=region), X)
