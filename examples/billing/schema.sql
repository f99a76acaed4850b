-- Nothing here is unique: only the inbox keeps a repeated event from opening a second account.
CREATE TABLE accounts (patient text NOT NULL, ward text NOT NULL);
