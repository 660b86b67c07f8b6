-- Runs with the app's schema as the search path.

create table documents (
    id bigint generated always as identity primary key,
    source text not null,
    origin text,
    status text not null check (status in ('pending', 'extracted', 'needs_ocr', 'failed', 'skipped')),
    reason text,
    error text,

    -- These describe the version whose pages are stored. They are null until there is one.
    type text,
    hash text,
    size bigint,
    metadata jsonb not null default '{}',
    page_count integer,
    ocr_pages integer,
    pages_needing_ocr integer,
    extracted_at timestamptz,

    -- Private from here on.
    key bytea not null unique,                -- a hash of the origin and of the source's exact bytes
    signature text,                           -- the file's size and times when it was last read
    queued boolean not null default false,    -- a job of bundle_id has yet to read the file
    bundle_id bigint,
    draft_hash text,                          -- the version that is being saved, and how far it has come
    draft_pages integer not null default 0
) with (fillfactor = 70);

create index documents_source on documents using hash (source);
create index documents_origin on documents (origin) where origin is not null;

create table pages (
    document_id bigint not null references documents on delete cascade,
    number integer not null,
    text text not null,
    ocr boolean not null,
    needs_ocr boolean not null,
    primary key (document_id, number)
);

create table document_repairs (
    document_id bigint not null references documents on delete cascade,
    field text not null,
    page integer,
    removed integer not null
);

create index document_repairs_document on document_repairs (document_id);

-- What search reads. A page is one passage, whose text is null, unless it is too long for a tsvector.
create table passages (
    document_id bigint not null references documents on delete cascade,
    page integer not null,
    text text,
    words tsvector not null
);

create index passages_document on passages (document_id);
create index passages_words on passages using gin (words);

-- With no primary key, PostgreSQL would refuse deletes in a database that publishes all its tables.
alter table document_repairs replica identity full;
alter table passages replica identity full;

-- The runs of a version that replaces another wait here for the last one.
create table staged_runs (
    document_id bigint not null references documents on delete cascade,
    after_page integer not null,
    run jsonb not null,
    primary key (document_id, after_page)
);

do $$
begin
    -- Several times as fast as the default, on servers that were built with it.
    execute 'alter table pages alter text set compression lz4';
    execute 'alter table passages alter words set compression lz4';
exception when feature_not_supported or syntax_error then
    null;
end $$;

-- Prepares both texts and queries. It puts U+001F, a blank to PostgreSQL's parser, around each character of
-- the scripts that have no spaces, and after what would make the parser see a tag or a path.
create function searchable(words text) returns text
language sql immutable parallel safe
as $$
    select replace(replace(
        case when octet_length(words) = length(words) then words
        else regexp_replace(
            replace(case when words is nfkc normalized then words else normalize(words, nfkc) end, E'\u00ad', ''),
            '[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]',
            E'\x1f\\&\x1f', 'g')
        end,
        '<', E'<\x1f'), '/', E'\x1f/\x1f')
$$;

create function _insert_run(document bigint, run jsonb) returns void
language plpgsql set search_path from current
as $$
begin
    with given as (
        select * from jsonb_to_recordset(run -> 'pages')
            as page (number integer, text text, ocr boolean, needs_ocr boolean, passages text[])
    ), stored as (
        insert into pages select document, number, text, ocr, needs_ocr from given
    )
    insert into passages
    select document, number, passage, to_tsvector('english', searchable(coalesce(passage, text)))
    from given left join unnest(given.passages) as passage on true
    where text <> '';

    if run -> 'repairs' <> '[]' then
        insert into document_repairs
        select document, field, page, removed
        from jsonb_to_recordset(run -> 'repairs') as repair (field text, page integer, removed integer);
    end if;
end $$;

create function _delete_pages(document bigint) returns void
language sql set search_path from current
as $$
    delete from pages where document_id = document;
    delete from passages where document_id = document;
    delete from document_repairs where document_id = document;
$$;

create function _discard_draft(document documents) returns void
language plpgsql set search_path from current
as $$
begin
    if document.hash is null then
        perform _delete_pages(document.id);
    else
        delete from staged_runs where document_id = document.id;
    end if;
end $$;

-- Saves the pages that follow after_page. `version` comes with the last run, and makes the draft the
-- document. Returns false if the document is already stored, was deleted, or belongs to a later bundle.
create function _save_run(
    document_id bigint, bundle bigint, file_hash text, after_page integer, run jsonb, version jsonb
) returns boolean
language plpgsql set search_path from current
as $$
declare
    document documents;
    last_page integer := after_page + jsonb_array_length(run -> 'pages');
    recognized integer;
    unrecognized integer;
begin
    select * into document from documents
    where id = document_id and bundle_id = bundle and (queued or status = 'failed') for no key update;
    if not found then
        return false;
    end if;
    if after_page = 0 and document.draft_hash is not null then
        perform _discard_draft(document);
    end if;

    if document.hash is null then
        perform _insert_run(document.id, run);
    elsif version is null then
        insert into staged_runs values (document.id, after_page, run);
    else
        perform _delete_pages(document.id);
        perform _insert_run(document.id, staged.run) from staged_runs staged where staged.document_id = document.id;
        perform _insert_run(document.id, run);
        perform _discard_draft(document);
    end if;

    if version is null then
        update documents set draft_hash = file_hash, draft_pages = last_page where id = document.id;
        return true;
    end if;

    select count(*) filter (where ocr), count(*) filter (where needs_ocr) into recognized, unrecognized
    from pages where pages.document_id = document.id;
    update documents set
        status = case when unrecognized > 0 then 'needs_ocr' else 'extracted' end, reason = null, error = null,
        type = version ->> 'type', hash = file_hash, size = (version ->> 'size')::bigint,
        metadata = version -> 'metadata', page_count = last_page,
        ocr_pages = recognized, pages_needing_ocr = unrecognized, extracted_at = clock_timestamp(),
        signature = version ->> 'signature', queued = false, draft_hash = null, draft_pages = 0
    where id = document.id;
    return true;
end $$;

-- Ends a job whose file has the content that is already stored. Returns false if it must be read.
create function _keep_pages(document_id bigint, bundle bigint, file_hash text, file_signature text, has_ocr boolean)
returns boolean
language plpgsql set search_path from current
as $$
begin
    update documents set
        status = case when pages_needing_ocr > 0 then 'needs_ocr' else 'extracted' end, reason = null, error = null,
        signature = file_signature, queued = false, draft_hash = null, draft_pages = 0
    where id = document_id and bundle_id = bundle and hash = file_hash and not (has_ocr and pages_needing_ocr > 0);
    if not found then
        return false;
    end if;
    delete from staged_runs where staged_runs.document_id = _keep_pages.document_id;
    return true;
end $$;

-- The pages of an earlier version stay: a file that went bad does not take its text with it.
create function _record_failure(document_id bigint, bundle bigint, why text, message text, file_signature text)
returns void
language plpgsql set search_path from current
as $$
declare
    document documents;
begin
    select * into document from documents
    where id = document_id and bundle_id = bundle and (queued or status = 'failed') for no key update;
    if found then
        perform _discard_draft(document);
        update documents set status = 'failed', reason = why, error = message, signature = file_signature,
            queued = false, draft_hash = null, draft_pages = 0
        where id = document.id;
    end if;
end $$;
