drop index _queue_ready;
