"""A FastAPI app with its worker inside. It reads DATABASE_URL."""

from contextlib import asynccontextmanager
from decimal import Decimal

from fastapi import FastAPI, HTTPException, Path
from pydantic import BaseModel

import jobkeep

jobs = jobkeep.App()


class Sales(BaseModel):
    region: str
    amounts: list[Decimal]


class Report(BaseModel):
    region: str
    total: Decimal


@jobs.task
async def make_report(sales: Sales) -> Report:
    return Report(region=sales.region, total=sum(sales.amounts, Decimal()))


@asynccontextmanager
async def lifespan(api: FastAPI):
    await jobs.amigrate()
    async with jobs.running():
        yield


api = FastAPI(lifespan=lifespan)


@api.post("/reports", status_code=202)
async def order_report(sales: Sales):
    handle = await make_report.aenqueue(sales)
    return {"id": handle.id}


@api.get("/reports/{job_id}")
async def read_report(job_id: int = Path(gt=0, lt=2**63)):
    job = await jobs.jobs.aget(job_id)
    if job is None or job.task != make_report.name:
        raise HTTPException(404)
    return {"state": job.state, "report": job.result}
