-- What the leader is waiting for, while it makes no progress. It is for operators.
ALTER TABLE outbox_relay.checkpoint ADD waiting_for text NOT NULL DEFAULT '';
