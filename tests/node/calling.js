// Calls the default export of one module after another, so that Node and the clients load only once.
// Each line of input is {script, given}, and is answered by a line with its {result} or its {error}.
import { createInterface } from "node:readline";
import { inspect } from "node:util";

console.log = console.info = console.error; // standard output is for the answers alone

for await (const line of createInterface({ input: process.stdin })) {
  const { script, given } = JSON.parse(line);
  const { default: run } = await import(`./${script}`);
  const answer = await run(given).then(
    (result) => ({ result }),
    (error) => ({ error: inspect(error) }),
  );
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
