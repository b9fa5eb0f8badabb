"""A Temporal worker with an activity for an `activity` step, and a workflow for a `workflow` pipeline."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

TASK_QUEUE = "python-worker"


@dataclass
class Page:
    text: str


@dataclass
class Book:
    pages: list[str]


@dataclass
class BookSummary:
    word_count: int
    most_common_word: str


@activity.defn
async def count_words(page: Page) -> dict[str, int]:
    """Returns the number of occurrences of each word in page.text."""
    words = re.findall(r"\w+", page.text.casefold())
    if not words:
        # Any other exception is retried.
        raise ApplicationError("page.text has no words", non_retryable=True)
    return dict(Counter(words))


@workflow.defn
class SummarizeBook:
    @workflow.run
    async def run(self, book: Book) -> BookSummary:
        if not book.pages:
            raise ApplicationError("book.pages is empty")
        page_counts = await asyncio.gather(
            *(workflow.execute_activity(count_words, Page(text), start_to_close_timeout=timedelta(minutes=1)) for text in book.pages)
        )
        counts = sum(map(Counter, page_counts), Counter[str]())
        return BookSummary(counts.total(), counts.most_common(1)[0][0])


async def run_worker() -> None:
    # This reads TEMPORAL_ADDRESS and the other variables that sqsflow reads.
    client = await Client.connect(**ClientConfig.load_client_connect_config())
    await Worker(client, task_queue=TASK_QUEUE, activities=[count_words], workflows=[SummarizeBook]).run()


if __name__ == "__main__":
    asyncio.run(run_worker())
