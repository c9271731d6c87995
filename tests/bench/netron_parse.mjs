// Parses a model with Netron, without layout, and prints the times and the node counts as JSON.
//
//     node netron_parse.mjs NETRON_DIRECTORY FILE

import { readFileSync } from 'node:fs';
import path from 'node:path';
import { pathToFileURL } from 'node:url';

const [netronDirectory, filePath] = process.argv.slice(2);
const importModule = (id) => import(pathToFileURL(path.join(netronDirectory, `${id}.js`)));
const { BinaryStream } = await importModule('base');
const { ModelFactoryService } = await importModule('view');

const host = {
    require: importModule,
    asset: async (name) => readFileSync(path.join(netronDirectory, name), 'utf-8'),
    fetch: async (name) => new BinaryStream(readFileSync(path.join(path.dirname(filePath), name))),
    event() {},
    exception() {},
    error() {},
};

async function timeParse() {
    const startTime = performance.now();
    const stream = new BinaryStream(readFileSync(filePath));
    const model = await new ModelFactoryService(host).open({ ...host, identifier: path.basename(filePath), stream });
    return { model, seconds: (performance.now() - startTime) / 1000 };
}

try {
    const { model, seconds } = await timeParse();
    const nodes = model.modules.flatMap((graph) => graph.nodes);
    // The type of a delegate call's node is the graph of its payload.
    const payloadNodeCount = nodes.reduce((count, node) => count + (node.type.nodes?.length ?? 0), 0);
    const repeatedSeconds = (await timeParse()).seconds;
    console.log(JSON.stringify({ seconds, repeatedSeconds, nodeCount: nodes.length, payloadNodeCount }));
} catch (error) {
    console.log(JSON.stringify({ error: error.message }));
}
