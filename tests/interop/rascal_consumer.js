// A Rascal consumer of the queue that the argument names. It dead-letters the first message in the
// way that Rascal recommends, handles the second, and exits.
const { BrokerAsPromised, withDefaultConfig } = require('rascal');

const queue = process.argv[2];
const vhost = {
  connection: { url: process.env.RMQRETRY_URL },
  queues: { [queue]: { assert: false, check: true } },
  subscriptions: { orders: { queue, contentType: 'text/plain' } },
};

async function main() {
  const broker = await BrokerAsPromised.create(withDefaultConfig({ vhosts: { '/': vhost } }));
  broker.on('error', console.error);
  let calls = 0;
  const subscription = await broker.subscribe('orders');
  subscription.on('error', console.error).on('message', async (message, content, ackOrNack) => {
    if (calls++ === 0) {
      console.log(`failed ${content}`);
      ackOrNack(new Error('billing is down'), { strategy: 'republish', immediateNack: true });
      return;
    }
    console.log(`handled ${content}`);
    ackOrNack();
    process.exit(0);
  });
}

main();
