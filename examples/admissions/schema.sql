CREATE TABLE admissions (
    patient text PRIMARY KEY,
    ward    text NOT NULL,
    bed     integer NOT NULL,
    -- Checked at commit, after the event has been inserted.
    UNIQUE (ward, bed) DEFERRABLE INITIALLY DEFERRED
);
