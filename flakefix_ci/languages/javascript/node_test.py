"""Node's own runner, `node --test`."""

from flakefix_ci.languages.javascript.node.adapter import NodeRunner


class NodeTest(NodeRunner):
    name = "node-test"
    abilities = NodeRunner.abilities - {"shuffle"}
