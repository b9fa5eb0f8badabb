"""Sends a job with boto3 and prints its output. Arguments: queue, bucket, key of the result."""
import json
import sys

import boto3

queue, bucket, key = sys.argv[1:]
sqs, s3 = boto3.client("sqs"), boto3.client("s3")
sqs.send_message(
    QueueUrl=sqs.get_queue_url(QueueName=queue)["QueueUrl"],
    MessageBody=json.dumps({"id": 1, "word": "größe"}),
    MessageAttributes={"origin": {"DataType": "String", "StringValue": "sdk"}},
)
s3.get_waiter("object_exists").wait(Bucket=bucket, Key=key, WaiterConfig={"Delay": 1, "MaxAttempts": 120})
print(json.dumps(json.load(s3.get_object(Bucket=bucket, Key=key)["Body"])["output"]))
