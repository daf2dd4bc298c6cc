-- The database of ledger.c. Load it once: psql -f ledger.sql

CREATE TABLE accounts (
    name  text PRIMARY KEY,
    cents bigint NOT NULL DEFAULT 0 CONSTRAINT no_overdraft CHECK (cents >= 0)
);

-- The payments that have been applied, by the producer's id.
CREATE TABLE inbox (
    id         text PRIMARY KEY CHECK (id <> ''),
    payment    jsonb NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON inbox (applied_at);

-- What was to be published for each. It is stored because a later balance would differ.
CREATE TABLE follow_ups (
    id         uuid PRIMARY KEY,
    payment_id text NOT NULL REFERENCES inbox ON DELETE CASCADE,
    body       jsonb NOT NULL
);
CREATE INDEX ON follow_ups (payment_id);

-- Applies a payment unless the inbox has it. Either way, returns its follow-ups.
CREATE FUNCTION apply_payment(given jsonb) RETURNS TABLE (message_id uuid, message jsonb) AS $$
DECLARE
    given_id   text   := given->>'id';
    account    text   := given->>'account';
    amount     bigint := given->>'cents';
    receipt_id uuid   := gen_random_uuid();
    balance    bigint;
BEGIN
    INSERT INTO inbox VALUES (given_id, given) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO accounts VALUES (account) ON CONFLICT DO NOTHING;
        UPDATE accounts SET cents = cents + amount WHERE name = account RETURNING cents INTO balance;
        INSERT INTO follow_ups VALUES (receipt_id, given_id, jsonb_build_object(
            'id', receipt_id, 'payment', given_id, 'account', account, 'cents', amount,
            'balance', balance));
    ELSIF given <> (SELECT payment FROM inbox WHERE id = given_id) THEN
        RAISE unique_violation USING MESSAGE = format('payment %s had other details', given_id);
    END IF;
    -- A duplicate needs them too: the process may have died before the broker had them.
    RETURN QUERY SELECT id, body FROM follow_ups WHERE payment_id = given_id;
END
$$ LANGUAGE plpgsql;

-- A payment that comes again after this is applied again. So keep ids for longer than a message
-- can wait in a queue or in the DLQ.
CREATE PROCEDURE prune_inbox() AS $$
    DELETE FROM inbox WHERE id = ANY (ARRAY(
        SELECT id FROM inbox WHERE applied_at < now() - interval '90 days'
        ORDER BY applied_at LIMIT 1000));
$$ LANGUAGE sql;
