// Sends a job with the AWS SDK for JavaScript and prints its output. Arguments: queue, bucket, key of the result.
const { SQS } = require("@aws-sdk/client-sqs");
const { S3, waitUntilObjectExists } = require("@aws-sdk/client-s3");

async function main(QueueName, Bucket, Key) {
  const sqs = new SQS();
  const s3 = new S3({ forcePathStyle: true });
  await sqs.sendMessage({
    QueueUrl: (await sqs.getQueueUrl({ QueueName })).QueueUrl,
    MessageBody: JSON.stringify({ id: 1, word: "größe" }),
    MessageAttributes: { origin: { DataType: "String", StringValue: "sdk" } },
  });
  await waitUntilObjectExists({ client: s3, minDelay: 1, maxDelay: 1, maxWaitTime: 120 }, { Bucket, Key });
  const object = await s3.getObject({ Bucket, Key });
  console.log(JSON.stringify(JSON.parse(await object.Body.transformToString()).output));
}

main(...process.argv.slice(2));
