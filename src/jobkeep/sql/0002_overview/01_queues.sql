-- What operators look at. Workers write nothing for it, so each function bounds its own reading.

-- Workers beat every second. One that is silent for this long serves nobody, though its lease may stand.
create view jobkeep._live_worker as
select * from jobkeep.worker where beat_at > now() - interval '10 seconds';

-- Each state and queue that has jobs, at one descent of the claim index apiece.
create function jobkeep._live_groups() returns table (state jobkeep.state, queue text) language sql stable as $$
    with recursive found as (
        (select j.state, j.queue from jobkeep.job j order by j.state, j.queue limit 1)
        union all
        select later.* from found, lateral (
            select j.state, j.queue from jobkeep.job j where (j.state, j.queue) > (found.state, found.queue)
            order by j.state, j.queue limit 1) later
    )
    select * from found
$$;

-- How long the first jobs of each priority have been ready: the oldest may stand behind any backlog.
create function jobkeep._ready_since(wanted jobkeep.state, queue_name text) returns timestamptz
language sql stable as $$
    with recursive ranks as (
        (select rank from jobkeep.job where state = wanted and queue = queue_name order by rank desc limit 1)
        union all
        select higher.rank from ranks, lateral (
            select rank from jobkeep.job where state = wanted and queue = queue_name and rank < ranks.rank
            order by rank desc limit 1) higher
    )
    select min(since) from (select rank from ranks limit 100) r, lateral (
        select greatest(scheduled_for, run_at, started_at) as since from jobkeep.job
        where state = wanted and queue = queue_name and rank >= r.rank order by rank, id limit 50) heads
$$;

-- Counts are exact up to a cap for each state of a queue. Past it they come from 400 evenly spaced
-- pages of the table, unless `exact` is set.
create function jobkeep._queue_stats(request jsonb) returns json language plpgsql stable as $$
declare
    pages bigint := pg_relation_size('jobkeep.job') / current_setting('block_size')::integer;
    stride bigint := pages / 400 + 1;
    states jobkeep.state[];
    queues text[];
    cap bigint;
begin
    select array_agg(state), array_agg(queue) into states, queues from jobkeep._live_groups();
    if not (request->'exact')::boolean and stride > 2 then
        cap := least(greatest(50000 / cardinality(states), 200), 10000);
    end if;
    return (
        with seen as materialized (
            select g.state, g.queue collate "C" as queue, counts.*
            from unnest(states, queues) g (state, queue), lateral (
                select task, run_at > now() is true as later, attempt > 0 and errors is not null as erred,
                    count(*) as jobs, min(greatest(scheduled_for, run_at, started_at)) as since
                from (select * from jobkeep.job where state = g.state and queue = g.queue collate "C"
                    order by rank, id limit cap) j
                group by 1, 2, 3) counts
        ), deep as materialized (
            select state, queue from seen group by 1, 2 having sum(jobs) >= cap
        ), sampled as materialized (
            select state, queue, task, run_at > now() is true as later, attempt > 0 and errors is not null as erred,
                count(*) * stride as jobs, min(greatest(scheduled_for, run_at, started_at)) as since
            from generate_series(stride / 2, pages, stride) page, lateral (
                select * from jobkeep.job
                where ctid >= format('(%s,0)', page)::tid and ctid < format('(%s,0)', page + 1)::tid offset 0) j
            where exists (select from deep)
            group by 1, 2, 3, 4, 5
        ), merged as (
            select state, queue, task, erred, max(jobs) as jobs, min(since) as since,
                state in ('ready', 'held') or (state = 'scheduled' and not later) as ready
            from (table seen union all select * from sampled where (state, queue) in (table deep)) parts
            group by state, queue, task, later, erred
        ), totals as (
            select queue, sum(jobs) filter (where ready) as ready, sum(jobs) filter (where state = 'held') as held,
                sum(jobs) filter (where state = 'running') as running,
                sum(jobs) filter (where state = 'scheduled' and not ready) as scheduled,
                sum(jobs) filter (where state = 'scheduled' and erred) as retrying,
                sum(jobs) filter (where state = 'waiting') as waiting, min(since) filter (where ready) as since
            from merged group by queue
        ), unserved as (
            select queue, json_object_agg(task, jobs order by jobs desc) as unserved
            from (select queue, task, sum(jobs) as jobs from merged where ready group by 1, 2) m
            where not exists (
                select from jobkeep._live_worker w where m.queue = any(w.queues) and m.task = any(w.tasks))
            group by queue
        )
        select coalesce(json_agg(json_strip_nulls(json_build_object(
            'name', queue, 'paused', paused, 'ready', ready, 'held', held, 'running', running,
            'scheduled', scheduled, 'retrying', retrying, 'waiting', waiting, 'unserved', unserved,
            'estimated', queue in (select queue from deep),
            'oldest_ready_seconds', date_part('epoch', clock_timestamp() - least(since, (
                select min(jobkeep._ready_since(d.state, d.queue)) from deep d
                where d.queue = named.queue and d.state in ('ready', 'held')))),
            'workers', (select count(*) from jobkeep._live_worker w where queue = any(w.queues))
        )) order by queue), '[]')
        from (totals full join (select name as queue, paused from jobkeep.queue) q using (queue)
            left join unserved using (queue)) named);
end $$;

-- Stopped jobs by state, counted up to `cap`.
create function jobkeep._stopped_counts(request jsonb) returns json language sql stable as $$
    select json_object_agg(wanted, (
        select count(*) from (
            select from jobkeep.history where state = wanted order by finished_at desc
            limit (request->'cap')::integer) found))
    from unnest('{succeeded,failed,cancelled}'::jobkeep.state[]) wanted
$$;

-- Counts the jobs that ended in a stretch of time, by queue and by step of `step` seconds. It starts
-- at the stretch's end and stops early on a great many: `since` in the answer is how far back it got.
-- Times are microseconds. Without `until`, the end is a moment ago, which leaves time for commits.
create function jobkeep._activity(request jsonb) returns json language plpgsql stable as $$
declare
    origin constant timestamptz := 'epoch';
    most constant integer := 60000;
    step interval := jobkeep._seconds((request->'step')::integer);
    until timestamptz := coalesce(origin + (request->>'until' || ' us')::interval, now() - interval '1 second');
    since timestamptz := greatest(origin + (request->>'since' || ' us')::interval,
        until - jobkeep._seconds((request->'seconds')::integer));
    wanted jobkeep.state;
    part record;
    counts jsonb := '[]';
begin
    -- Failures seldom reach the bound, but if they do, successes must not be counted further back.
    since := coalesce((
        select finished_at from jobkeep.history where state = 'failed' and finished_at >= since and finished_at < until
        order by finished_at desc offset most limit 1), since);
    foreach wanted in array '{succeeded,failed}'::jobkeep.state[] loop
        select sum(jobs) as jobs, min(earliest) as earliest, jsonb_agg(jsonb_build_array(queue, wanted,
            date_part('epoch', start)::bigint, jobs, greatest(date_part('epoch', wait), 0))) as counts
        into part
        from (
            select queue, date_bin(step, finished_at, origin) as start, count(*) as jobs,
                min(finished_at) as earliest, max(wait) as wait
            from (
                select queue, finished_at,
                    case when errors is null and checkpoint is null then started_at - scheduled_for end as wait
                from jobkeep.history where state = wanted and finished_at >= since and finished_at < until
                order by finished_at desc
                fetch first (case when wanted = 'succeeded' then most else 2 * most end) rows with ties) ended
            group by 1, 2) steps;
        counts := counts || coalesce(part.counts, '[]');
        if wanted = 'succeeded' and part.jobs >= most then
            since := part.earliest;
        end if;
    end loop;
    return json_build_object('counts', counts, 'since', (extract(epoch from since) * 1000000)::bigint,
        'until', (extract(epoch from until) * 1000000)::bigint);
end $$;

-- With each worker, the `jobs` that it has been running longest.
create function jobkeep._workers(request jsonb) returns json language sql stable as $$
    with running as (
        select worker_id, count(*) as running,
            json_agg(json_build_object('id', id, 'task', task, 'started_at', started_at, 'progress', progress)
                order by place) filter (where place <= (request->'jobs')::integer) as jobs
        from (
            select worker_id, id, task, started_at, progress,
                row_number() over (partition by worker_id order by started_at, id) as place
            from jobkeep.job where state = 'running') j
        group by worker_id
    )
    select coalesce(json_agg(json_build_object(
        'id', id, 'host', host, 'pid', pid, 'queues', queues, 'tasks', tasks, 'concurrency', concurrency,
        'status', case when id not in (select id from jobkeep._live_worker) then 'silent'
            when leaving then 'stopping' else 'live' end,
        'listens', holds_lock, 'started_at', started_at, 'beat_at', beat_at, 'running', coalesce(running, 0),
        'jobs', coalesce(jobs, '[]')) order by host, id), '[]')
    from jobkeep.worker left join running on worker_id = id
$$;

create function jobkeep._schedules(request jsonb) returns json language sql stable as $$
    select coalesce(json_agg(spec || jsonb_build_object(
        'task', task, 'next_at', next_at, 'last_at', last_at, 'last_job', last_job,
        'last_state', (select jobkeep._public_state(state, run_at) from jobkeep._any_job where id = last_job),
        'served', exists (select from jobkeep._live_worker w where s.task = any(w.tasks))) order by task), '[]')
    from jobkeep.schedule s
$$;

-- What has kept vacuum from removing dead rows for more than `seconds`. PostgreSQL shows the sessions
-- of other roles only to members of pg_read_all_stats.
create function jobkeep._old_transactions(request jsonb) returns json language sql stable as $$
    select coalesce(json_agg(t order by seconds desc), '[]') from (
        select pid, concat_ws(', ', 'role ' || usename, nullif(application_name, ''), state) as name,
            date_part('epoch', clock_timestamp() - xact_start) as seconds
        from pg_stat_activity
        where datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()
            and (backend_xmin is not null or backend_xid is not null)
        union all
        select null, gid, date_part('epoch', clock_timestamp() - prepared) from pg_prepared_xacts
        where database = current_database()
    ) t where seconds > (request->'seconds')::float8
$$;

create function jobkeep._names(request jsonb) returns json language sql stable as $$
    select json_build_object('task', array(select name from jobkeep.task order by name limit 1000),
        'queue', array(select name from jobkeep.queue order by name limit 1000))
$$;
