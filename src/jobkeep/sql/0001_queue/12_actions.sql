-- Locks the jobs that match and have not stopped, and gives their ids in order.
create function jobkeep._lock_live(filters jsonb, also text default 'true') returns bigint[] language plpgsql
set enable_seqscan = on as $$
declare
    ids bigint[];
begin
    execute format(
        'select array(select id from (select *, null::timestamptz as finished_at from jobkeep.job) j
         where %s and %s order by id for update)', jobkeep._job_condition(filters), also)
    into ids;
    return ids;
end $$;

create function jobkeep._lock_stopped(filters jsonb, also text default 'true') returns bigint[] language plpgsql
set enable_seqscan = on as $$
declare
    ids bigint[];
begin
    execute format(
        'select array(select id from (select *, null::timestamptz as run_at from jobkeep.history) h
         where %s and %s order by id for update)', jobkeep._job_condition(filters), also)
    into ids;
    return ids;
end $$;

-- A running job is only flagged: it keeps its claim and its slots until its code has stopped.
create function jobkeep._cancel_jobs(request jsonb) returns json language plpgsql as $$
declare
    ids bigint[] := jobkeep._lock_live(request->'filters', 'cancel_requested is null');
    endings jobkeep._ending[];
begin
    update jobkeep.job set cancel_requested = true where id = any(ids) and claim <> 0;
    endings := jobkeep._finish(
        array(select id from jobkeep.job where id = any(ids) and claim = 0 order by id), 'cancelled');
    if endings is not null then
        perform jobkeep._settle(endings);
    end if;
    return to_json(cardinality(ids));
end $$;

-- Failed and cancelled jobs start over with fresh attempts; jobs that wait for a retry get it now.
create function jobkeep._retry_jobs(request jsonb) returns json language plpgsql as $$
declare
    restart boolean := request->'restart';
    early bigint[] := jobkeep._lock_live(request->'filters', $q$state = 'scheduled' and attempt > 0$q$);
    ids bigint[] := jobkeep._lock_stopped(request->'filters', $q$state in ('failed', 'cancelled')$q$);
    counts record;
begin
    update jobkeep.job
    set state = 'ready', run_at = null, checkpoint = case when not restart then checkpoint end,
        progress = case when not restart then progress end
    where id = any(early);
    if ids <> '{}' then
        -- Endings that are still chores must be counted before they can be taken back.
        while jobkeep._do_chores() and exists (select from jobkeep.chore where target is null) loop
        end loop;
        for counts in
            select bundle_id, count(*) filter (where state = 'failed') as failed,
                count(*) filter (where state = 'cancelled') as cancelled
            from jobkeep.history where id = any(ids) and (bundle_id is not null) is true group by bundle_id
        loop
            update jobkeep.bundle
            set failed = failed - counts.failed, cancelled = cancelled - counts.cancelled, finished_at = null
            where id = counts.bundle_id;
            update jobkeep.dependency set outcome = null where target = counts.bundle_id and outcome = 'failed';
        end loop;
        update jobkeep.dependency set outcome = null where job_id = any(ids) and (outcome <> 'succeeded') is true;
        update jobkeep.dependency set outcome = null where target = any(ids);
        with revived as (
            delete from jobkeep.history where id = any(ids)
            returning *, (select true from jobkeep.dependency where job_id = id limit 1) as waits
        ), inserted as (
            insert into jobkeep.job (id, enqueued_at, scheduled_for, state, rank, size, task, queue, args, max_attempts,
                origin, meta, bundle_id, then_of, once_key, watched, runs_after_failure, crashes, crashes_forgiven,
                errors, repairs, progress, checkpoint, checkpoint_version)
            select id, enqueued_at, scheduled_for, case when waits then 'waiting' else 'ready' end::jobkeep.state,
                rank, size, task, queue, args, max_attempts, origin, meta, bundle_id, then_of, once_key,
                (select true from jobkeep.dependency where target = id limit 1), runs_after_failure, crashes, crashes,
                errors, repairs, case when not restart then progress end, case when not restart then checkpoint end,
                checkpoint_version
            from revived
        )
        insert into jobkeep.chore (target) select id from revived where waits;
        perform jobkeep._do_chores();
    end if;
    perform jobkeep._notify_all();
    return to_json(cardinality(early) + cardinality(ids));
end $$;

-- Removes stopped jobs with all that refers to them.
create function jobkeep._forget(ids bigint[]) returns void language plpgsql as $$
begin
    with gone as (delete from jobkeep.history where id = any(ids) returning once_key)
    delete from jobkeep.once where key = any(array(select once_key from gone where once_key is not null));
    delete from jobkeep.dependency where job_id = any(ids);
end $$;

-- A job that has not stopped counts as cancelled, for its bundle and for jobs that wait for it.
create function jobkeep._delete_jobs(request jsonb) returns json language plpgsql as $$
declare
    live bigint[] := jobkeep._lock_live(request->'filters');
    stopped bigint[] := jobkeep._lock_stopped(request->'filters');
    endings jobkeep._ending[] := jobkeep._finish(live, 'cancelled');
begin
    if endings is not null then
        perform jobkeep._settle(endings);
    end if;
    -- A job that waits for one of these must learn how it ended before it is gone.
    if exists (select from jobkeep.chore) then
        perform jobkeep._do_chores();
    end if;
    perform jobkeep._forget(live || stopped);
    return to_json(cardinality(live) + cardinality(stopped));
end $$;

-- A job or bundle stays while a job that waited for it is unfinished, or failed and so may be retried.
create function jobkeep._is_needed(job_id bigint) returns boolean language plpgsql stable as $$
begin
    return coalesce(jobkeep._outcome(job_id), 'failed') = 'failed';
end $$;

create function jobkeep._is_awaited(target_id bigint) returns boolean language plpgsql stable as $$
begin
    return exists (select from jobkeep.dependency where target = target_id and jobkeep._is_needed(job_id));
end $$;

create function jobkeep._bundle_is_needed(wanted bigint) returns boolean language plpgsql stable as $$
begin
    return coalesce((
        select finished_at is null or (then_job is not null and jobkeep._is_needed(then_job))
            or jobkeep._is_awaited(id)
        from jobkeep.bundle where id = wanted), false);
end $$;

-- Looks at one batch of jobs in `state` that stopped more than `keep` seconds ago, from `from` on, and
-- removes those that nothing needs. `next` is where to go on, or null at the end.
create function jobkeep._prune_jobs(request jsonb) returns json language plpgsql as $$
declare
    cutoff timestamptz := clock_timestamp() - jobkeep._seconds((request->'keep')::float8);
    start timestamptz := coalesce(request->>'from', '-infinity');
    wanted_state jobkeep.state := request->>'state';
    last timestamptz;
    ids bigint[];
begin
    -- A batch ends between two instants, since many jobs can share one.
    select finished_at into last from jobkeep.history
    where state = wanted_state and finished_at > start and finished_at <= cutoff
    order by state, finished_at offset 5000 limit 1;
    with batch as (
        select id, bundle_id from jobkeep.history
        where state = wanted_state and finished_at > start and finished_at <= coalesce(last, cutoff)
        for update skip locked
    )
    select array_agg(id) into ids from batch
    where (bundle_id is null or bundle_id <> all(array(
            select bundle_id from (select distinct bundle_id from batch offset 0) b
            where jobkeep._bundle_is_needed(bundle_id))))
        and id <> all(array(
            select target from jobkeep.dependency
            where target = any(array(select id from batch)) and jobkeep._is_needed(job_id)));
    perform jobkeep._forget(ids);
    return json_build_object('removed', coalesce(cardinality(ids), 0), 'next', last);
end $$;

-- Removes what is left of pruned bundles, idle limit keys and abandoned schedules.
-- Gives the age in seconds of the oldest transaction that keeps vacuum from its work.
create function jobkeep._prune_rest(request jsonb) returns json language plpgsql as $$
declare
    moment timestamptz := clock_timestamp();
    cutoff timestamptz := moment - jobkeep._seconds((request->'keep')::float8);
begin
    perform jobkeep._coordinate();
    delete from jobkeep.bundle where id = any(array(
        select id from jobkeep.bundle b where finished_at <= cutoff
            and (select true from jobkeep.history where bundle_id = b.id limit 1) is null
            and not jobkeep._bundle_is_needed(id)
        for update skip locked));
    with idle as (
        delete from jobkeep.limit_key k
        where running = 0 and num_nonnulls(holder, concurrency, rate) = 0 and coalesce(held_until < moment, true)
            and (select true from jobkeep.limit_use where key = k.id and expires_at > moment limit 1) is null
        returning id
    )
    delete from jobkeep.limit_use where key = any(array(select id from idle));
    delete from jobkeep.schedule s
    where next_at < moment - interval '30 days' and not exists (select from jobkeep.worker where s.task = any(tasks));
    return to_json(coalesce((
        select date_part('epoch', moment - min(xact_start)) from pg_stat_activity
        where datname = current_database() and backend_type = 'client backend'
            and (backend_xmin is not null or backend_xid is not null)), 0));
end $$;
