-- What the leader is waiting for, while it makes no progress. It is for operators.
ALTER TABLE outbox_relay.checkpoint ADD waiting_for text NOT NULL DEFAULT '';

-- The relay made or adopted the slot, or is about to make it. It drops no other.
ALTER TABLE outbox_relay.checkpoint ADD slot_owned boolean NOT NULL DEFAULT true;
-- A relay that polls by choice has dropped its slot before it says so.
UPDATE outbox_relay.checkpoint SET slot_owned = false WHERE lsn IS NULL AND mode = 'poll' AND reason = '';
