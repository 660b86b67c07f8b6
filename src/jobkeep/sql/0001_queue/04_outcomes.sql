-- Moves jobs to the history, and gives the endings that need settling. `ids` must ascend: a binary
-- search finds each job's claim and result, as a join could be planned while the table was empty.
-- With no claims, the caller has locked the rows.
create function jobkeep._finish(ids bigint[], final_state jobkeep.state, claims bigint[] default null,
    results text[] default null) returns jobkeep._ending[] language plpgsql as $$
declare
    moment timestamptz := clock_timestamp();
    endings jobkeep._ending[];
begin
    with gone as (
        delete from jobkeep.job
        where id = any(ids) and (claims is null or claim = claims[width_bucket(id, ids)])
        returning *, case when cancel_requested then 'cancelled' else final_state end as outcome
    ), kept as (
        insert into jobkeep.history
        select id, enqueued_at, scheduled_for, moment, outcome, rank, size, attempt, task, queue, args,
            worker_id, started_at,
            case when results is not null and cancel_requested is null
                then results[width_bucket(id, ids)]::json end,
            max_attempts, origin, meta, bundle_id, then_of, once_key, runs_after_failure, crashes, errors,
            repairs, progress, checkpoint, checkpoint_version
        from gone
    )
    select array_agg((id, outcome, bundle_id, slots, watched)::jobkeep._ending) into endings
    from gone where watched or bundle_id is not null or slots is not null;
    return endings;
end $$;

-- Records how one run ended, if its claim still stands. `data` is its result or error. The kinds:
-- succeeded, failed, cancelled; retry; again (no attempt used); crashed (with others), crashed_alone.
create function jobkeep._record(outcome jsonb, data text) returns jobkeep._ending[] language plpgsql as $$
declare
    kind text := outcome->>'kind';
    delay float8 := coalesce((outcome->'delay')::float8, 0);
    j record;
begin
    perform jobkeep._save(outcome);
    update jobkeep.job set
        attempt = coalesce((outcome->'attempt')::integer, attempt)
            - (kind in ('again', 'crashed', 'crashed_alone'))::integer,
        errors = case when kind = 'succeeded' or data is null then errors
            else jobkeep._with_error(errors, data, attempt) end,
        repairs = case when outcome ? 'repairs'
            then jsonb_path_query_array(coalesce(repairs, '[]') || (outcome->'repairs'), '$[0 to 99]')
            else repairs end,
        crashes = case when kind like 'crashed%' then least(coalesce(crashes, 0), 1000000) + 1 else crashes end,
        solo_crashes = case when kind = 'crashed_alone' then coalesce(solo_crashes, 0) + 1 else solo_crashes end
    where id = (outcome->'id')::bigint and claim = (outcome->'claim')::bigint
    returning id, slots, cancel_requested, solo_crashes into j;
    if not found then
        return null;
    end if;

    if kind in ('succeeded', 'failed', 'cancelled') then
        return jobkeep._finish(array[j.id], kind::jobkeep.state, null,
            case when kind = 'succeeded' then array[data] end);
    elsif j.cancel_requested or (kind = 'crashed_alone' and j.solo_crashes >= 3) then
        return jobkeep._finish(array[j.id], 'failed');
    end if;
    update jobkeep.job
    set state = case when delay > 0 then 'scheduled' else 'ready' end::jobkeep.state, claim = 0, worker_id = null,
        slots = null, run_at = case when delay > 0 then clock_timestamp() + jobkeep._seconds(delay) end
    where id = j.id;
    return case when j.slots is not null then array[(j.id, 'ready', null, j.slots, null)::jobkeep._ending] end;
end $$;

-- Stores a running job's progress and checkpoint. A job that gets further is no longer suspected of crashes.
create function jobkeep._save(report jsonb) returns void language plpgsql as $$
declare
    job_id bigint := report->'id';
    token bigint := report->'claim';
    version bigint := report->'checkpoint_version';
begin
    if report ? 'progress' then
        update jobkeep.job set progress = report->'progress' where id = job_id and claim = token;
    end if;
    if version is not null then
        update jobkeep.job
        set checkpoint = report->>'checkpoint', checkpoint_version = version, solo_crashes = null,
            crashes_forgiven = crashes
        where id = job_id and claim = token and version > coalesce(checkpoint_version, 0);
    end if;
end $$;

-- The three functions below run in a task's own transaction.

-- Starts one item of an exactly-once loop. False if the claim is gone.
create function jobkeep.begin_item(job_id bigint, claim bigint) returns boolean language plpgsql as $$
declare
    item_lock bigint := hashtextextended(jobkeep._channel() || ':' || job_id, 0);
begin
    loop
        if not exists (select from jobkeep.job j where j.id = job_id and j.claim = begin_item.claim) then
            return false;
        end if;
        exit when pg_try_advisory_xact_lock(item_lock);
        -- A predecessor is frozen in mid-item, and would keep the user's rows locked for ever.
        perform pg_terminate_backend(pid) from pg_locks
        where locktype = 'advisory' and granted and objsubid = 1
            and database = (select oid from pg_database where datname = current_database())
            and (classid::bigint << 32 | objid::bigint) = item_lock
            and exists (select from jobkeep.job j where j.id = job_id and j.claim = begin_item.claim);
        perform pg_sleep(0.01);
    end loop;
    return true;
end $$;

-- Locks a job's row until the commit, if the claim stands. Rescues skip locked rows, so the server
-- is told to end the transaction if the worker freezes before it commits.
create function jobkeep._hold_claim(job_id bigint, token bigint) returns boolean language plpgsql as $$
declare
    holder integer;
begin
    select worker_id into holder from jobkeep.job where id = job_id and claim = token for no key update;
    if not found then
        return false;
    end if;
    perform set_config('idle_in_transaction_session_timeout', coalesce(
        (select (extract(epoch from lease) * 1000)::bigint from jobkeep.worker where id = holder), 30000)::text, true);
    return true;
end $$;

-- Ends one item of an exactly-once loop. False if the claim is gone: roll back.
create function jobkeep.commit_item(job_id bigint, claim bigint, version bigint, checkpoint text)
returns boolean language plpgsql as $$
begin
    if not jobkeep._hold_claim(job_id, claim) then
        return false;
    end if;
    perform jobkeep._save(jsonb_build_object(
        'id', job_id, 'claim', claim, 'checkpoint_version', version, 'checkpoint', checkpoint));
    return true;
end $$;

-- A success that has committed with the task's writes, but that the job's row does not show yet.
create table jobkeep.completion (
    job_id bigint primary key,
    outcome jsonb not null,
    result text
);

-- Marks a job succeeded along with the task's own writes. False if the claim is gone or it was cancelled,
-- and null if the job is of another database. "earlier" if another run has committed its writes.
-- "noted" if this snapshot is older than the row's last progress, and so can neither change the row
-- nor tell whether the claim stands: the caller must ask _may_complete, on another connection.
create function jobkeep._complete(request jsonb, payload text) returns json language plpgsql as $$
declare
    target bigint := request->'id';
    success jsonb := request || '{"kind": "succeeded"}';
    is_stale boolean := false;
    note tid;
begin
    if request->>'identity' <> jobkeep.identity() then
        return 'null';
    end if;
    begin
        if not jobkeep._hold_claim(target, (request->'claim')::bigint) then
            return 'false';
        end if;
    exception when serialization_failure then
        is_stale := true;
    end;
    if is_stale then
        -- The one lock that an old snapshot can take. Rescues skip it too, hence the timeout.
        begin
            perform set_config('idle_in_transaction_session_timeout', coalesce(
                (select (extract(epoch from lease) * 1000)::bigint from jobkeep.worker where id = j.worker_id),
                30000)::text, true)
            from jobkeep.job j where id = target for key share of j;
        exception when serialization_failure then
            return 'false';
        end;
    elsif (select cancel_requested from jobkeep.job where id = target) then
        return 'false';
    end if;

    insert into jobkeep.completion values (target, success, case when is_stale then payload end)
    on conflict do nothing returning ctid into note;
    if not found then
        return '"earlier"';
    elsif is_stale then
        return '"noted"';
    end if;
    delete from jobkeep.completion where ctid = note; -- not by the index, which SERIALIZABLE would lock
    insert into jobkeep.chore (ending) select e from unnest(jobkeep._record(success, payload)) e;
    return 'true';
end $$;

create function jobkeep._may_complete(request jsonb) returns json language sql set enable_seqscan = off as $$
    select to_json(exists (select from jobkeep.job
        where id = (request->'id')::bigint and claim = (request->'claim')::bigint and cancel_requested is not true))
$$;

-- Whether the transaction that called _complete has committed. Its lock makes this wait until it ends.
create function jobkeep._completion_stands(request jsonb) returns json language plpgsql
set enable_seqscan = off as $$
declare
    noted jobkeep.completion;
begin
    perform from jobkeep.job where id = (request->'id')::bigint and claim = (request->'claim')::bigint for update;
    if found then
        delete from jobkeep.completion where job_id = (request->'id')::bigint returning * into noted;
        if not found then
            return 'false';
        end if;
        update jobkeep.job set cancel_requested = null where id = noted.job_id and cancel_requested; -- too late
        insert into jobkeep.chore (ending) select e from unnest(jobkeep._record(noted.outcome || request, noted.result)) e;
    end if;
    if (select true from jobkeep.chore order by id limit 1) then
        perform jobkeep._do_chores();
    end if;
    return 'true';
end $$;
